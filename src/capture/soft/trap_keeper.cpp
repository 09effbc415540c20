#include "capture/soft/trap_keeper.h"

#include <sys/syscall.h>

#include "base/bytes.h"
#include "capture/process.h"
#include "capture/ptrace/injector.h"
#include "capture/ptrace/refusals.h"

namespace hwtrace::capture::soft {
namespace {

bool has_trap_action(pid_t tid) {
  const auto lists = [tid](const char* field) {
    return (std::strtoull(status_field(tid, field).c_str(), nullptr, 16) & signal_bit(SIGTRAP)) !=
           0;
  };
  return lists("SigCgt") || lists("SigIgn");
}

}  // namespace

bool TrapKeeper::is_stale(pid_t tid) const { return has_trap_action(tid) != action_.has_value(); }

void TrapKeeper::save(const Tracee& tracee) {
  if (std::exchange(known_, true)) return;
  action_.reset();
  if (!has_trap_action(tracee.tid())) return;
  action_.emplace();
  if (has_own_seccomp_filter(tracee.tid())) return;
  Injector target(tracee);
  if (target.call(SYS_rt_sigaction, {SIGTRAP, 0, target.scratch(), 8}) != 0) return;
  action_ = read_value<Action>(tracee.open_memory(), target.scratch());
}

void TrapKeeper::repair(const Tracee& tracee, std::uint64_t earlier_mask) const {
  // A program that blocks these faults has blocked all signals.
  constexpr std::uint64_t faults = signal_bit(SIGILL) | signal_bit(SIGFPE) | signal_bit(SIGBUS);
  const std::uint64_t mask = tracee.blocked_signals();
  bool was_blocked = (mask | signal_bit(SIGTRAP)) == earlier_mask ||
                     (mask != earlier_mask && (mask & faults) == faults);
  if (action_) {
    if (has_trap_action(tracee.tid()) || has_own_seccomp_filter(tracee.tid())) return;
    Injector target(tracee);
    target.call(SYS_rt_sigaction, {SIGTRAP, target.pass(bytes_of(*action_)), 0, 8});
    was_blocked |= action_->front() != Address(SIG_IGN);
  }
  if (was_blocked) tracee.correct_blocked_signals(mask | signal_bit(SIGTRAP));
}

}  // namespace hwtrace::capture::soft
