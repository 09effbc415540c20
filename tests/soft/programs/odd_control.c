// Transfers that are not a call followed by its return.
#define _GNU_SOURCE
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <ucontext.h>

static jmp_buf start;
static sigjmp_buf way_out;
static ucontext_t contexts[2];
static volatile int total;

static void descend(int depth, int jumps) {
  if (depth == 0 && jumps) longjmp(start, 1);
  if (depth > 0) descend(depth - 1, jumps);
  ++total;
}

static void coroutine(void) {
  for (;; ++total) swapcontext(&contexts[1], &contexts[0]);
}

extern const char smashed_return[], wild_call[];

static void on_fault(int signal, siginfo_t* info, void* context) {
  const greg_t* registers = ((ucontext_t*)context)->uc_mcontext.gregs;
  const char* pc = (const char*)registers[REG_RIP];
  printf("%d %d %s %lld\n", signal, info->si_code,
         pc == smashed_return ? "return"
         : pc == wild_call    ? "call"
         : pc == (char*)16    ? "unmapped"
                              : "other",
         registers[REG_RSP] - registers[REG_RBX]);
  siglongjmp(way_out, 1);
}

static void on_breakpoint(int signal) { total += signal; }

int main(void) {
  descend(200, 0);
  if (setjmp(start) == 0) descend(70, 1);
  static char stack[1 << 16];
  getcontext(&contexts[1]);
  contexts[1].uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
  makecontext(&contexts[1], coroutine, 0);
  for (int i = 0; i < 5; ++i) swapcontext(&contexts[0], &contexts[1]);

  signal(SIGTRAP, on_breakpoint);
  for (int i = 0; i < 2; ++i) asm volatile("int3");
  sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO}, NULL);
  const unsigned long garbage = 0x4141414141414141;
  if (sigsetjmp(way_out, 1) == 0) {
    asm volatile("mov %%rsp, %%rbx; push %0; smashed_return: ret" ::"r"(garbage) : "rbx");
  }
  if (sigsetjmp(way_out, 1) == 0) {
    asm volatile("mov %%rsp, %%rbx; wild_call: call *%0" ::"r"(garbage) : "rbx");
  }
  if (sigsetjmp(way_out, 1) == 0) asm volatile("mov %%rsp, %%rbx; call *%0" ::"r"(16L) : "rbx");
  // The JVM does this to tell a 486 from a 386.
  asm volatile("pushf; pushf; orl $0x40000, (%rsp); popf; call 1f; jmp 2f; 1: ret; 2: popf");
  printf("%d\n", total);
  return 0;
}
