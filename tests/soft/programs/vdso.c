#define _GNU_SOURCE
#include <stddef.h>
#include <time.h>

// Unlike clock_gettime(), these never go round again when the kernel updates the time.
int main(void) {
  struct timespec resolution;
  return clock_getres(CLOCK_MONOTONIC, &resolution) + (time(NULL) == 0);
}
