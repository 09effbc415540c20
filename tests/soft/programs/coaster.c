// coaster SCENE [brief]: waits until it runs untranslated, and then does something that a recorder
// must not miss. With "brief" it does not wait.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

#define NOINLINE __attribute__((noinline, noipa))

static int brief;
static volatile int total;
static ucontext_t contexts[2];
static jmp_buf place;

static long stops(void) {
  struct rusage usage;
  getrusage(RUSAGE_THREAD, &usage);
  return usage.ru_nvcsw;
}

// Translated code would also make its calls without a stop, but not from its own address.
NOINLINE int runs_in_place(void) {
  unsigned char state[512] __attribute__((aligned(16)));
  long here;
  __asm__ volatile("lea 1f(%%rip), %0; 1: fldz; fnstenv %1; fninit" : "=r"(here), "=m"(state));
  return memcmp(state + 12, &here, 4) == 0;
}

NOINLINE int coast(void) {
  for (const time_t end = time(NULL) + 20; !brief;) {
    const long before = stops();
    for (int i = 0; i < 1000; ++i) getppid();
    if (stops() == before && runs_in_place()) break;
    if (time(NULL) > end) return puts("WRONG: it never ran freely");
  }
  return 0;
}

NOINLINE void cold(int (*inside)(void)) {
  if (inside && !setjmp(place)) total += inside();
  ++total;
}

static int yield(void) { return swapcontext(&contexts[1], &contexts[0]); }
static void coroutine(void) { cold(yield); }
static int jump_back(void) {
  coast();
  longjmp(place, 1);
}

NOINLINE void frames(void) {
  cold(NULL);
  coast();
  cold(coast);
  coast();
  cold(jump_back);
  static char stack[1 << 16];
  getcontext(&contexts[1]);
  contexts[1].uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
  contexts[1].uc_link = &contexts[0];
  makecontext(&contexts[1], coroutine, 0);
  swapcontext(&contexts[0], &contexts[1]);
  coast();
  swapcontext(&contexts[0], &contexts[1]);
}

static void* call_twice(void* unused) {
  for (int i = 0; i < 2; ++i) cold(NULL), coast();
  return NULL;
}

NOINLINE void others(void) {
  pthread_t ids[2];
  for (int i = 0; i < 2; ++i) pthread_create(&ids[i], NULL, call_twice, NULL);
  for (int i = 0; i < 2; ++i) pthread_join(ids[i], NULL);
  coast();
  if (fork() == 0) _exit(call_twice(NULL) != NULL);
  int status = 1;
  wait(&status);
  printf("%d\n", status);
}

// Threads enter the filter while the recorder sets or lifts its traps for others.
static void* call_at_random(void* index) {
  for (unsigned i = 0, seed = (long)index; i < 25; ++i) {
    struct timespec start, now;
    clock_gettime(CLOCK_MONOTONIC, &start);
    const long pause = brief               ? 0
                       : rand_r(&seed) % 3 ? rand_r(&seed) % 100000
                                           : rand_r(&seed) % 60000000;
    do clock_gettime(CLOCK_MONOTONIC, &now), i % 2 && usleep(50);
    while ((now.tv_sec - start.tv_sec) * 1000000000 + now.tv_nsec - start.tv_nsec < pause);
    cold(NULL);
    if (i % 8 == 0 && fork() == 0) cold(NULL), _exit(0);
  }
  return NULL;
}

static void crowd(void) {
  pthread_t ids[3];
  for (long i = 0; i < 3; ++i) pthread_create(&ids[i], NULL, call_at_random, (void*)(getpid() + i));
  for (int i = 0; i < 3; ++i) pthread_join(ids[i], NULL);
  for (int status; wait(&status) > 0;) printf("%d\n", status);
}

static void on_trap(int signal) { puts("handled"); }

NOINLINE void traps(void) {
  sigset_t set;
  sigfillset(&set);
  sigprocmask(SIG_BLOCK, &set, NULL);
  cold(NULL);
  sigprocmask(SIG_UNBLOCK, &set, &set);
  printf("%d\n", sigismember(&set, SIGTRAP));
  raise(SIGTRAP);
}

static int (*generated)(void);
static int print_generated(void) { return printf("%d\n", generated()); }

static void changed_code(void) {
  generated = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  for (char value = 1; value <= 3; ++value) {
    mprotect(generated, 4096, PROT_READ | PROT_WRITE);
    memcpy(generated, (char[]){0xb8, value, 0, 0, 0, 0xc3}, 6);
    mprotect(generated, 4096, PROT_READ | PROT_EXEC);
    cold(print_generated);
    coast();
  }
}

NOINLINE void libraries(void) {
  for (int i = 0; i < 2; ++i) {
    void* const library = dlopen("./first.so", RTLD_NOW);
    coast();
    printf("%d\n", ((int (*)(int))dlsym(library, "compute"))(5));
    coast();
    dlclose(library);
    coast();
  }
}

NOINLINE void sandbox(void) {
  struct sock_filter rules[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
                                BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, 30 /* shmat */, 0, 1),
                                BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
                                BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
  prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
  prctl(PR_SET_SECCOMP, 2, &(struct sock_fprog){4, rules});
  cold(NULL);
  puts("survived");
}

int main(int argc, char** argv) {
  brief = argc > 2;
  setbuf(stdout, NULL);
  if (!strcmp(argv[1], "handler")) signal(SIGTRAP, on_trap);
  if (!strcmp(argv[1], "ignored")) signal(SIGTRAP, SIG_IGN);
  coast();
  if (!strcmp(argv[1], "frames")) frames();
  if (!strcmp(argv[1], "others")) others();
  if (!strcmp(argv[1], "handler") || !strcmp(argv[1], "ignored")) traps();
  if (!strcmp(argv[1], "crowd")) crowd();
  if (!strcmp(argv[1], "code")) changed_code();
  if (!strcmp(argv[1], "libraries")) libraries();
  if (!strcmp(argv[1], "sandbox")) sandbox();
  if (!strcmp(argv[1], "exec")) execl("./id", "id", "-u", NULL);
  return 0;
}
