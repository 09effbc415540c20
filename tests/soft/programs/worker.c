// worker [seccomp|mdwe|calm]: computes and checks on two threads, under a timer, while a third
// blocks. Prints "ready", then "alive" for each line of input, and "correct" when that ends.
#define _GNU_SOURCE
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/time.h>
#include <unistd.h>

static _Atomic long rounds[2];
static _Atomic int ends;

static long fib(long n) { return n < 2 ? n : fib(n - 1) + fib(n - 2); }
static long (*volatile function)(long) = fib;

static void* compute(void* index) {
  for (; !ends; ++rounds[(long)index]) {
    if (function(20) != 6765) abort();
    usleep(200);
  }
  return NULL;
}

static void on_alarm(int signal) {
  if (function(signal) != 377) abort();
}

static void restrict_self(const char* how) {
  struct sock_filter allow = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
  prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
  if (!strcmp(how, "seccomp")) prctl(PR_SET_SECCOMP, 2, &(struct sock_fprog){1, &allow});
  if (!strcmp(how, "mdwe")) prctl(65, 1, 0, 0, 0);
}

int main(int argc, char** argv) {
  prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
  if (argc > 1) restrict_self(argv[1]);
  signal(SIGALRM, on_alarm);
  if (argc == 1 || strcmp(argv[1], "calm"))
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 5000}, {0, 5000}}, NULL);
  pthread_t ids[2];
  for (long i = 0; i < 2; ++i) pthread_create(&ids[i], NULL, compute, (void*)i);
  setlinebuf(stdout);
  puts("ready");
  for (char line[16]; fgets(line, sizeof line, stdin); puts("alive")) {
    for (int i = 0; i < 2; ++i) {
      for (const long seen = rounds[i]; rounds[i] < seen + 3;) usleep(200);
    }
  }
  ends = 1;
  for (int i = 0; i < 2; ++i) pthread_join(ids[i], NULL);
  puts("correct");
  return 0;
}
