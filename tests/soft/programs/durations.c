// Calls that take a known time. Prints the name of each, and its nanoseconds by this clock.
#include <stdio.h>
#include <time.h>

#define NOINLINE __attribute__((noinline, noipa))

static inline long now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000000000 + time.tv_nsec;
}

NOINLINE void spin_on_clock(void) {
  for (const long end = now() + 200000; now() < end;) continue;
}

NOINLINE void spin_on_counter(void) {
  for (volatile int i = 0; i < 400000; ++i) continue;
}

NOINLINE void sleep_5_ms(void) { nanosleep(&(struct timespec){0, 5000000}, NULL); }

// Thousands of branches that have never run.
NOINLINE void first_call(void) { asm volatile(".rept 3000\njmp 1f\nnop\n1:\n.endr"); }

static void measure(const char* name, void (*function)(void)) {
  const long start = now();
  function();
  printf("%s %ld\n", name, now() - start);
}

int main(void) {
  measure("first_call", first_call);
  for (int i = 0; i < 21; ++i) {
    measure("spin_on_clock", spin_on_clock);
    measure("spin_on_counter", spin_on_counter);
    measure("sleep_5_ms", sleep_5_ms);
  }
  return 0;
}
