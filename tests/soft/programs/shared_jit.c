// One thread keeps replacing a function that others keep calling.
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { callers = 3, versions = 300 };
static unsigned char* code;
static pthread_rwlock_t lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
static _Atomic int version;

// Returns n % 7, by that many increments, each followed by a branch.
static void write_function(int n) {
  unsigned char* at = mempcpy(code, "\x31\xc0", 2);
  for (int i = 0; i < n % 7; ++i)
    at = mempcpy(at, i % 2 ? "\xff\xc0\x75\x00" : "\xff\xc0\xeb\x00", 4);
  *at = 0xc3;
}

static void* call(void* unused) {
  while (version < versions) {
    pthread_rwlock_rdlock(&lock);
    if (((int (*)(void))code)() != version % 7) abort();
    pthread_rwlock_unlock(&lock);
  }
  return unused;
}

int main(void) {
  code = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  write_function(0);
  pthread_t threads[callers];
  for (int i = 0; i < callers; ++i) pthread_create(&threads[i], NULL, call, NULL);
  while (version < versions) {
    usleep(100);
    pthread_rwlock_wrlock(&lock);
    write_function(++version);
    pthread_rwlock_unlock(&lock);
  }
  for (int i = 0; i < callers; ++i) pthread_join(threads[i], NULL);
  puts("done");
  return 0;
}
