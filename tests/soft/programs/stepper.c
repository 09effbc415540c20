// stepper LOG PROGRAM...: single-steps a program and logs "TID ADDRESS" for each instruction. It
// shares nothing with hwtrace and decodes nothing: an instruction has run when RIP has moved.
#include <signal.h>
#include <stdio.h>
#include <sys/ptrace.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

static struct thread {
  pid_t tid;
  unsigned long long rip;
  int takes_signal;
} threads[64];

int main(int argc, char** argv) {
  FILE* log = fopen(argv[1], "we");
  if (fork() == 0) {
    ptrace(PTRACE_TRACEME, 0, 0, 0);
    execv(argv[2], argv + 2);
    _exit(127);
  }
  int status;
  for (pid_t tid; (tid = waitpid(-1, &status, __WALL)) > 0;) {
    if (!WIFSTOPPED(status)) continue;
    struct thread* thread = threads;
    while (thread->tid != 0 && thread->tid != tid) ++thread;
    struct user_regs_struct registers;
    ptrace(PTRACE_GETREGS, tid, 0, &registers);
    int signal = WSTOPSIG(status) == SIGTRAP ? 0 : WSTOPSIG(status);
    if (thread->tid == 0) {
      signal = 0;
      ptrace(PTRACE_SETOPTIONS, tid, 0,
             PTRACE_O_TRACECLONE | PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK | PTRACE_O_TRACEEXEC |
                 PTRACE_O_TRACEEXIT);
    } else if (registers.rip != thread->rip && !thread->takes_signal) {
      fprintf(log, "%d %llx\n", tid, thread->rip);
    }
    *thread = (struct thread){tid, registers.rip, signal != 0};
    ptrace(PTRACE_SINGLESTEP, tid, 0, signal);
  }
  return argc < 3;
}
