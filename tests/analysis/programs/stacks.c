// Each case upsets a stack that is kept by counting calls and returns.
#define _GNU_SOURCE
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#include "mark.h"

static volatile int zero;
static sigjmp_buf escape;

FRAME void jump_b(void) { longjmp(escape, 1); }
FRAME void jump_a(void) { CALL(jump_b()); }
FRAME void long_jumps(void) {
  for (volatile int i = 0; i < 1000; ++i) {
    if (setjmp(escape) == 0) CALL(jump_a());
    if (i % 333 == 0) MARK("*;main;long_jumps");
  }
}

// The jump goes to an outer call of the function that it leaves.
FRAME void recursive_jump(int depth) {
  if (depth == 1 && setjmp(escape) != 0) {
    MARK("*;main;recursive_jump;recursive_jump");
    return;
  }
  if (depth == 4) CALL(jump_b());
  CALL(recursive_jump(depth + 1));
}

FRAME int odd(int n);
FRAME int even(int n) { return n == 0 ? 1 : odd(n - 1); }
FRAME int odd(int n) {
  if (n != 0) return even(n - 1);
#ifdef __OPTIMIZE__
  MARK("*;main;tail_calls;odd");
#else
  MARK("*;main;tail_calls;even;odd;even;odd");
#endif
  return 0;
}
FRAME void tail_calls(void) {
#ifdef __OPTIMIZE__
  zero = even(100001 + zero);
#else
  zero = even(3 + zero);
#endif
  MARK("*;main;tail_calls");
}

FRAME __attribute__((cold)) void rarely(void) { MARK("*;main;cold_parts;rarely"); }
FRAME void cold_parts(void) {
  for (int i = 0; i < 3; ++i) {
    if (__builtin_expect(zero == i, 0)) CALL(rarely());
    MARK("*;main;cold_parts");
  }
}

FRAME int compare(const void* a, const void* b) {
  MARK("*;main;callbacks;*;compare");
  return *(const int*)a - *(const int*)b;
}
FRAME void callbacks(void) {
  int pair[] = {2, 1};
  CALL(qsort(pair, 2, sizeof *pair, compare));
  MARK("*;main;callbacks");
}

FRAME void pointed_at(const char* stack) { MARK(stack); }
static void (*volatile pointer)(const char*) = pointed_at;
FRAME void pointed_at_last(const char* stack) { pointer(stack); }
FRAME void pointers(void) {
  CALL(pointer("*;main;pointers;pointed_at"));
#ifdef __OPTIMIZE__
  CALL(pointed_at_last("*;main;pointers;pointed_at"));
#endif
  MARK("*;main;pointers");
}

static const char* volatile handler_stack;
static volatile int handler_escapes;
FRAME void bar(void) { MARK(handler_stack); }
FRAME void handler(int signal) {
  (void)signal;
  CALL(bar());
  if (handler_escapes) siglongjmp(escape, 1);
}
FRAME void foo(void) { MARK("*;main;signals;foo"); }
FRAME void fault(void) { *(volatile int*)(long)zero = 1; }
FRAME void signals(void) {
  static char other_stack[1 << 16];
  sigaltstack(&(stack_t){.ss_sp = other_stack, .ss_size = sizeof other_stack}, NULL);
  handler_stack = "*;main;signals;*;handler;bar";
  for (volatile int way = 0; way < 3; ++way) {
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handler, .sa_flags = way ? SA_ONSTACK : 0},
              NULL);
    handler_escapes = way == 2;
    CALL(foo());
    if (sigsetjmp(escape, 1) == 0) raise(SIGUSR1);
    CALL(foo());
  }
  handler_stack = "*;main;signals;fault;handler;bar";
  signal(SIGSEGV, handler);
  if (sigsetjmp(escape, 1) == 0) CALL(fault());
  CALL(foo());
}

FRAME void program_counter(void) {
  long counter;
  __asm__ volatile("sub $128, %%rsp; call 1f; 1: pop %0; add $128, %%rsp" : "=r"(counter) : : "cc");
  MARK("*;main;program_counter");
}

FRAME void in_child(void) { MARK("*;main;forks;in_child"); }
FRAME void forks(void) {
  if (vfork() == 0) {
    CALL(in_child());
    _exit(0);
  }
  wait(NULL);
  MARK("*;main;forks");
  if (fork() == 0) {
    CALL(in_child());
    _exit(0);
  }
  wait(NULL);
  MARK("*;main;forks");
}

FRAME void* in_thread(void* unused) {
  MARK("*;in_thread");
  return unused;
}
FRAME void threads(void) {
  pthread_t thread;
  pthread_create(&thread, NULL, in_thread, NULL);
  pthread_join(thread, NULL);
  MARK("*;main;threads");
}

// All switch in one place, and not in a fixed order.
static ucontext_t contexts[4];
FRAME void yield(int from, int to) { CALL(swapcontext(&contexts[from], &contexts[to])); }
FRAME void shallow(void) {
  for (int i = 0;; ++i) {
    if (i % 250 == 0) MARK("shallow");
    CALL(yield(1, 0));
  }
}
FRAME void deep_inner(int i) {
  CALL(yield(2, i % 2 == 0 ? 0 : 1));
  if (i % 111 == 0) MARK("deep;deep_inner");
}
FRAME void deep(void) {
  for (int i = 0;; ++i) CALL(deep_inner(i));
}
FRAME void short_lived(void) { MARK("short_lived"); }
FRAME void coroutines(void) {
  static char stacks[4][1 << 16];
  void (*const bodies[])(void) = {NULL, shallow, deep, short_lived};
  for (volatile int i = 1; i < 4; ++i) {
    getcontext(&contexts[i]);
    contexts[i].uc_stack = (stack_t){.ss_sp = stacks[i], .ss_size = sizeof stacks[i]};
    contexts[i].uc_link = &contexts[0];
    makecontext(&contexts[i], bodies[i], 0);
  }
  for (int i = 0; i < 1000; ++i) CALL(yield(0, i % 7 < 4 ? 1 : 2));
  CALL(yield(0, 3));
  MARK("*;main;coroutines");
}

FRAME void sized_frame(int size) {
  char bytes[size];
  memset(bytes, 0, size);
  __asm__ volatile("" : : "r"(bytes) : "memory");
  MARK("*;main;sized_frame");
}

int main(void) {
  long_jumps();
  recursive_jump(zero);
  tail_calls();
  cold_parts();
  callbacks();
  pointers();
  signals();
  program_counter();
  forks();
  threads();
  coroutines();
  sized_frame(100 + zero);
  MARK("*;main");
  return 0;
}
