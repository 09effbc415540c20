#include "capture/ptrace/waker.h"

#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fail.h"
#include "capture/ptrace/start.h"

namespace hwtrace::capture {
namespace {

[[noreturn]] void tick_until_killed(pid_t parent) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) _exit(0);
  prctl(PR_SET_NAME, "hwtrace-waker");
  setsid();
  close_range(0, ~0U, 0);
  signal(SIGALRM, SIG_IGN);  // a tracer sees it all the same
  sigset_t others;
  sigfillset(&others);
  sigdelset(&others, SIGALRM);
  const itimerval period{{0, 25'000}, {0, 25'000}};
  setitimer(ITIMER_REAL, &period, nullptr);
  for (;;) sigsuspend(&others);
}

}  // namespace

Waker::Waker() { spawn(); }

Waker::~Waker() { kill_and_reap(pid_); }

void Waker::spawn() {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  const pid_t parent = getpid();
  const pid_t child = fork();
  if (child == 0) tick_until_killed(parent);
  const int error = errno;
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  if (child < 0) fail_with_errno(error, "cannot start a helper process");
  pid_ = child;
  if (ptrace(PTRACE_SEIZE, child, 0L, 0L) == 0) return;
  const int refusal = errno;
  kill_and_reap(child);
  fail_with_errno(refusal,
                  "cannot use ptrace (is hwtrace under a debugger, or in a sandbox that bans it?)");
}

void Waker::wake() const { kill(pid_, SIGALRM); }

std::optional<Report> Waker::next(std::chrono::milliseconds /*timeout*/) {
  Report report;
  report.tid = waitpid(-1, &report.status, __WALL | __WNOTHREAD);
  if (report.tid < 0 && errno != EINTR) fail_errno("cannot wait for the traced threads");
  if (report.tid < 0) return std::nullopt;
  if (report.tid != pid_) return report;
  if (WIFSTOPPED(report.status)) {
    ptrace(PTRACE_CONT, report.tid, 0L, 0L);
  } else {
    spawn();
  }
  return std::nullopt;
}

}  // namespace hwtrace::capture
