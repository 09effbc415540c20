// Threads that make many calls along varied paths. Usage: busy THREADS ROUNDS
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

static long rounds;

__attribute__((noinline)) unsigned leaf(unsigned state) { return state * 1664525 + 1013904223; }

__attribute__((noinline)) unsigned wander(unsigned state, int depth) {
  while (depth < 6 && (state = leaf(state)) >> 30 != 0 && (state & 0x100000) != 0) {
    state = wander(state, depth + 1);
  }
  return leaf(state) ^ 1;
}

static void* work(void* seed) {
  unsigned state = (unsigned long)seed;
  for (long i = 0; i < rounds; ++i) {
    state = wander(state, 0);
    if (i % 50000 == 0) usleep(100);
  }
  return (void*)(unsigned long)state;
}

int main(int argc, char** argv) {
  pthread_t threads[16];
  const long count = argc > 2 ? atol(argv[1]) : 1;
  rounds = argc > 2 ? atol(argv[2]) : 1000;
  for (long i = 1; i < count; ++i) pthread_create(&threads[i], NULL, work, (void*)i);
  work(NULL);
  for (long i = 1; i < count; ++i) pthread_join(threads[i], NULL);
  return 0;
}
