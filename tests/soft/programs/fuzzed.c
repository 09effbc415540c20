// The first byte of the file `input` says what to do.
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

asm(".text; .balign 4096; patched: mov $7, %eax; ret; .fill 4090, 1, 0xcc");
extern unsigned char patched[];

static void* echo(void* argument) { return argument; }

int main(int argc, char** argv) {
  pthread_t thread;
  int status = 0;
  switch (fgetc(fopen(argv[argc - 1], "r"))) {
    case 'c':
      abort();
    case 'h':
      for (;;) pause();
    case 't':
      pthread_create(&thread, NULL, echo, NULL);
      return pthread_join(thread, NULL);
    case 'f':
      if (fork() == 0) execl("/bin/false", "false", NULL);
      wait(&status);
      return WEXITSTATUS(status);
    case 'l':
      return ((int (*)(int))dlsym(dlopen(argv[1], RTLD_NOW), "compute"))(5);
    case 'p':
      mprotect(patched, 4096, PROT_READ | PROT_WRITE);
      patched[1] = 9;
      mprotect(patched, 4096, PROT_READ | PROT_EXEC);
  }
  return ((int (*)(void))patched)();
}
