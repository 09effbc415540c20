/* Records one call of its own into region.data.
 *   cc region.c $(pkg-config --cflags --libs hwtrace) -o region && ./region
 *   hwtrace calls region.data */
#include <hwtrace/hwtrace_record.h>
#include <stdio.h>

__attribute__((noinline)) static int fibonacci(int n) {
  return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2);
}

int main(void) {
  const hwtrace_record_options options = {.size = sizeof options, .output = "region.data"};
  hwtrace_error error;
  printf("%d, unrecorded\n", fibonacci(20));

  hwtrace_region* region = hwtrace_region_begin(&options, &error);
  const int result = fibonacci(5);
  if (region == nullptr || hwtrace_region_end(region, &error) != HWTRACE_OK) {
    fprintf(stderr, "%s\n", error.message);
    return 1;
  }
  printf("%d, recorded\n", result);
  return 0;
}
