// Long stretches of work around the calls of `cold`, and inside them.
#include <signal.h>
#include <stdio.h>
#include <time.h>
#include <ucontext.h>

#define NOINLINE __attribute__((noinline, noipa))

static ucontext_t contexts[2];
static volatile int total;

NOINLINE int work(void) {
  for (const clock_t end = clock() + CLOCKS_PER_SEC / 8; clock() < end;) {
    for (int i = 0; i < 1000000; ++i) ++total;
  }
  return 0;
}

NOINLINE int yield(void) { return swapcontext(&contexts[1], &contexts[0]); }

NOINLINE void cold(int (*inside)(void)) {
  if (inside) total += inside();
  ++total;
}

static void coroutine(void) { cold(yield); }

int main(void) {
  sigset_t blocked;
  sigfillset(&blocked);
  sigprocmask(SIG_BLOCK, &blocked, NULL);
  work();
  cold(NULL);
  work();
  cold(work);
  work();

  static char stack[1 << 16];
  getcontext(&contexts[1]);
  contexts[1].uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
  contexts[1].uc_link = &contexts[0];
  makecontext(&contexts[1], coroutine, 0);
  swapcontext(&contexts[0], &contexts[1]);
  work();
  swapcontext(&contexts[0], &contexts[1]);

  sigprocmask(SIG_BLOCK, NULL, &blocked);
  printf("%d\n", sigismember(&blocked, SIGTRAP));
  return 0;
}
