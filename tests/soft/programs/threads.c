// Threads that run at the same time, each with a flow that does not depend on the schedule.
#include <linux/futex.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { count = 3 };
static int running[count] = {1, 1, 1};
static long results[count];

static long collatz(long n) { return n == 1 ? 0 : 1 + collatz(n % 2 ? 3 * n + 1 : n / 2); }

static void* work(void* argument) {
  const long index = (long)argument;
  syscall(SYS_set_tid_address, &running[index]);
  for (long n = 1; n < 20 + 5 * index; ++n) results[index] += collatz(n);
  syscall(SYS_exit, 0);
  return NULL;
}

// Has no branch on the result, as syscall() has.
static void wait_until_cleared(int* word) {
  register long timeout asm("r10") = 0;
  long result = SYS_futex;
  asm volatile("syscall"
               : "+a"(result)
               : "D"(word), "S"(FUTEX_WAIT), "d"(1), "r"(timeout)
               : "rcx", "r11", "memory");
}

int main(void) {
  pthread_t thread;
  for (long i = 0; i < count; ++i) pthread_create(&thread, NULL, work, (void*)i);
  for (int i = 0; i < count; ++i) wait_until_cleared(&running[i]);
  printf("%ld %ld %ld\n", results[0], results[1], results[2]);
  return 0;
}
