// Handlers that nest, run on another stack, jump out, and read and change the context.
#define _GNU_SOURCE
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <ucontext.h>
#include <unistd.h>

extern const char bad_load[], bad_division[], after_division[], bad_opcode[];
static sigjmp_buf way_out;
static char other_stack[1 << 16];

static void report(const char* what, int holds) { printf("%s %s\n", what, holds ? "ok" : "WRONG"); }

static void on_user_signal(int signal) {
  char here;
  report("stack", &here > other_stack && &here < other_stack + sizeof other_stack);
  if (signal == SIGUSR1) raise(SIGUSR2);
}

static void on_fault(int signal, siginfo_t* info, void* context) {
  static const long value = 42;
  greg_t* registers = ((ucontext_t*)context)->uc_mcontext.gregs;
  if (signal == SIGSEGV) {
    report("load", registers[REG_RIP] == (greg_t)bad_load && info->si_addr == (void*)8 &&
                       registers[REG_R11] == 8 && registers[REG_RCX] == 5);
    registers[REG_R11] = (greg_t)&value;
  } else if (signal == SIGFPE) {
    report("division", info->si_addr == bad_division);
    registers[REG_RIP] = (greg_t)after_division;
  } else {
    report("opcode", info->si_addr == bad_opcode);
    siglongjmp(way_out, 1);
  }
}

int main(void) {
  sigaltstack(&(stack_t){.ss_sp = other_stack, .ss_size = sizeof other_stack}, NULL);
  const struct sigaction user = {.sa_handler = on_user_signal, .sa_flags = SA_ONSTACK};
  const struct sigaction fault = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO};
  sigaction(SIGUSR1, &user, NULL);
  sigaction(SIGUSR2, &user, NULL);
  sigaction(SIGSEGV, &fault, NULL);
  sigaction(SIGFPE, &fault, NULL);
  sigaction(SIGILL, &fault, NULL);

  raise(SIGUSR1);
  long loaded;
  asm volatile("mov $8, %%r11; mov $5, %%ecx; bad_load: mov (%%r11), %0"
               : "=a"(loaded)::"rcx", "r11", "memory");
  report("value", loaded == 42);
  asm volatile("xor %%ecx, %%ecx; bad_division: div %%ecx; ud2; after_division:" ::
                   : "rax", "rcx", "rdx", "memory");
  if (sigsetjmp(way_out, 1) == 0) asm volatile("bad_opcode: ud2");
  return 3;
}
