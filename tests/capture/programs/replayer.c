/* replayer TRACE LIBRARY MILLISECONDS: copies TRACE to its output, has another thread load the
   library and call it at once, and then sleeps several times, once for so long. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void* call_library(void* path) {
  int (*function)(int);
  *(void**)&function = dlsym(dlopen(path, RTLD_NOW), "late_function");
  return function(1) == 4 ? path : nullptr;
}

int main(int argc, char** argv) {
  FILE* const trace = argc == 4 ? fopen(argv[1], "r") : nullptr;
  if (!trace) return 2;
  for (int byte; (byte = getc(trace)) != EOF;) putchar(byte);
  fflush(stdout);
  pthread_t thread;
  void* result = nullptr;
  pthread_create(&thread, nullptr, call_library, argv[2]);
  pthread_join(thread, &result);
  for (int i = 0; i < 5; ++i) usleep(1);
  usleep(1000 * atoi(argv[3]));
  return result == nullptr;
}
