/* requests COUNT SLOW_ONE [crash]: handles COUNT requests, of which one sleeps in a tail call. */
#include <stdlib.h>
#include <unistd.h>

#define SEPARATE __attribute__((noinline))

static volatile int sink;
static volatile int* volatile nowhere;

static inline __attribute__((always_inline)) void always_inlined(void) { ++sink; }

SEPARATE void quick_path(void) {
  for (int i = 0; i < 400; ++i) always_inlined();
}

SEPARATE void slow_path(void) {
  usleep(1500 * 1000);
  ++sink;
}

SEPARATE void handle(int slow) { slow ? slow_path() : quick_path(); }

SEPARATE void store_through_null(void) { *nowhere = 1; }

SEPARATE void finish(int crash) {
  if (crash) store_through_null();
  ++sink;
}

int main(int argc, char** argv) {
  const int count = atoi(argv[1]);
  const int slow_one = atoi(argv[2]);
  for (int i = 0; i < count; ++i) handle(i == slow_one);
  finish(argc > 3);
  return 0;
}
