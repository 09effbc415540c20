// Generates more code than the code cache holds, while another thread runs and a third blocks.
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static void* tick(void* blocks) {
  for (;;) usleep(blocks ? 100000000 : 1000);
}

int main(void) {
  enum { calls = 2000, rounds = 500 };
  pthread_t thread;
  pthread_create(&thread, NULL, tick, NULL);
  pthread_create(&thread, NULL, tick, &thread);
  char* code = mmap(NULL, 1 << 16, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  memcpy(code, "\xff\xc0\xc3\x31\xc0", 5);  // inc eax; ret; and from here: xor eax, eax
  for (int i = 1; i <= calls; ++i) {
    const int distance = -5 * (i + 1);
    code[5 * i] = '\xe8';
    memcpy(code + 5 * i + 1, &distance, 4);
  }
  code[5 * (calls + 1)] = '\xc3';
  long sum = 0;
  for (int round = 0; round < rounds; ++round) {
    mprotect(code, 1 << 16, PROT_READ | PROT_EXEC);
    sum += ((int (*)(void))(code + 3))();
    mprotect(code, 1 << 16, PROT_READ);
  }
  printf("%ld\n", sum);
  return 0;
}
