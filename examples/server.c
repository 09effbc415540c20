// A stand-in for a server, to try hwtrace on. One request in 10,000 misses the cache. With the
// argument "crash", the last request is too long for its buffer.
#include <stdio.h>
#include <string.h>
#include <time.h>

static unsigned cache[256];

__attribute__((noinline)) unsigned parse(const char* request) {
  char copy[32];
  unsigned key = 0;
  strcpy(copy, request);
  for (const char* letter = copy; *letter != '\0'; ++letter) key = key * 31 + *letter;
  return key;
}

__attribute__((noinline)) unsigned load_from_disk(unsigned key) {
  nanosleep(&(struct timespec){.tv_nsec = 20 * 1000 * 1000}, NULL);
  return cache[key % 256] = key;
}

__attribute__((noinline)) unsigned handle(const char* request, int is_cached) {
  const unsigned key = parse(request);
  return is_cached ? cache[key % 256] : load_from_disk(key);
}

int main(int argc, char** argv) {
  static char request[200];
  unsigned sum = 0;
  for (int number = 0; number < 10000; ++number) {
    snprintf(request, sizeof request, "GET /item/%d", number);
    sum += handle(request, number != 7777);
  }
  if (argc > 1 && strcmp(argv[1], "crash") == 0) {
    memset(request, 'A', sizeof request - 1);
    sum += handle(request, 1);
  }
  printf("%u\n", sum);
  return 0;
}
