// Something for each control to select. With an argument, a late thread does the work.
#include <pthread.h>
#include <stdlib.h>

#define NOINLINE __attribute__((noinline, noipa))

static volatile int total;

NOINLINE void helper(int n) { total += n % 2 ? 1 : 2; }
NOINLINE void begin(void) { helper(1); }
NOINLINE void finish(void) { helper(2); }

NOINLINE int compare(const void* left, const void* right) {
  helper(total);
  return *(const int*)left - *(const int*)right;
}

NOINLINE void middle(int n) {
  int values[] = {3, n, 1, 2};
  qsort(values, 4, sizeof(int), compare);
  for (int i = 0; i < n; ++i) helper(i);
}

NOINLINE void* work(void* unused) {
  for (int round = 0; round < 3; ++round) {
    middle(round);
    begin();
    middle(round + 4);
    finish();
  }
  return unused;
}

int main(int argc, char** argv) {
  if (argc == 1) return work(argv) == NULL;
  pthread_t thread;
  pthread_create(&thread, NULL, work, NULL);
  return pthread_join(thread, NULL);
}
