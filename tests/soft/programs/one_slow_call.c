// Of many requests, one on a late thread takes the slow path.
#include <pthread.h>
#include <unistd.h>

#define NOINLINE __attribute__((noinline, noipa))

static volatile int total;

NOINLINE void slow_path(void) { sleep(1); }
NOINLINE void afterwards(void) { ++total; }

NOINLINE void handle(int request) {
  if (request == 70) slow_path();
  ++total;
}

static void* serve(void* unused) {
  void (*volatile handler)(int) = handle;
  for (int request = 0; request < 100; ++request) request % 2 ? handle(request) : handler(request);
  afterwards();
  return unused;
}

int main(void) {
  pthread_t thread;
  pthread_create(&thread, NULL, serve, NULL);
  return pthread_join(thread, NULL);
}
