#include "capture/ptrace/injector.h"

#include <sys/ptrace.h>
#include <sys/wait.h>

#include <cstring>
#include <tuple>

#include "base/fail.h"

namespace hwtrace::capture {

Injector::Injector(const Tracee& tracee, Address syscall_at)
    : tracee_(tracee),
      syscall_at_(syscall_at),
      registers_(tracee.registers()),
      blocked_signals_(tracee.blocked_signals()) {
  tracee.set_blocked_signals(~std::uint64_t{0});
}

Injector::~Injector() {
  try {
    tracee_.set_registers(registers_);
    tracee_.set_blocked_signals(blocked_signals_);
    // Only on its way out of such a stop does the kernel restart an interrupted system call.
    if (!gone_) tracee_.interrupt();
  } catch (...) {
    // It was killed.
  }
}

std::int64_t Injector::call(long number, const std::array<std::uint64_t, 6>& arguments) {
  Registers registers = registers_;
  registers.rip = syscall_at_;
  registers.orig_rax = -1;
  registers.rax = number;
  std::tie(registers.rdi, registers.rsi, registers.rdx, registers.r10, registers.r8, registers.r9) =
      std::tuple_cat(arguments);
  tracee_.set_registers(registers);
  run_to_syscall_stop();
  run_to_syscall_stop();
  siginfo_t report{};
  waitid(P_PID, tid(), &report, WSTOPPED | WNOHANG | __WALL);  // the thread may stay here for long
  return static_cast<std::int64_t>(tracee_.registers().rax);
}

void Injector::run_to_syscall_stop() {
  for (int signal = 0;;) {
    tracee_.run_to_syscall(signal);
    // The report stays, since one of an exit is for the Tracer. Resuming the thread drops it.
    siginfo_t report{};
    while (waitid(P_PID, tid(), &report, WSTOPPED | WEXITED | WNOWAIT | __WALL) != 0 &&
           errno == EINTR) {
    }
    const int event = report.si_status >> 8;
    gone_ = report.si_code != CLD_TRAPPED || event == PTRACE_EVENT_EXIT;
    if (gone_) throw TraceeGone{};
    if (report.si_status == syscall_stop) return;
    signal = event == 0 ? report.si_status : 0;
    if (signal != 0 && signal != SIGSTOP) {
      fail("it got SIG{} for a system call that tracing needs", sigabbrev_np(signal));
    }
  }
}

}  // namespace hwtrace::capture
