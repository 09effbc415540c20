#include "capture/ptrace/parked_command.h"

#include <elf.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/fail.h"
#include "capture/process.h"
#include "capture/ptrace/covers.h"
#include "capture/ptrace/start.h"

namespace hwtrace::capture {

ParkedCommand::ParkedCommand(const std::vector<std::string>& command)
    : tracee_(start_traced(command)) {
  try {
    run_to_entry();
    blocked_signals_ = tracee_.blocked_signals();
    injector_.emplace(tracee_);
    tid_word_ = find_tid_word();
  } catch (const TraceeGone&) {
    fail("{} ended before its entry point; does it run by itself?", command.front());
  } catch (...) {
    kill_and_reap(tracee_.tid());
    throw;
  }
}

ParkedCommand::~ParkedCommand() { kill_and_reap(tracee_.tid()); }

void ParkedCommand::run_to_entry() {
  const Address entry = tracee_.auxiliary_value(AT_ENTRY);
  const auto code = read_value<std::uint64_t>(tracee_.open_memory(), entry);
  tracee_.poke(entry, (code & ~std::uint64_t{0xff}) | breakpoint_opcode);
  tracee_.set_options(PTRACE_O_EXITKILL);
  for (int signal = 0; signal != SIGTRAP || registers_.rip != entry + 1;) {
    tracee_.run(signal);
    const int status = wait_for_stop(tracee_);
    signal = ptrace_event_of(status) == 0 ? WSTOPSIG(status) : 0;
    registers_ = tracee_.registers();
  }
  tracee_.poke(entry, code);
  tracee_.set_options(Tracee::usual_options | PTRACE_O_EXITKILL);
  registers_.rip = entry;
}

// Where the C library keeps the id of the first thread, which fork() would renew in a child.
Address ParkedCommand::find_tid_word() {
  const Address answer = injector_->scratch();
  const bool known = injector_->call(SYS_prctl, {PR_GET_TID_ADDRESS, answer}) == 0;
  return known ? read_value<Address>(tracee_.open_memory(), answer) : 0;
}

Tracee ParkedCommand::copy() {
  const std::uint64_t flags =
      CLONE_PARENT | SIGCHLD | (tid_word_ ? CLONE_CHILD_SETTID | CLONE_CHILD_CLEARTID : 0);
  const std::int64_t pid = injector_->call(SYS_clone, {flags, 0, 0, tid_word_});
  if (pid < 0) fail_with_errno(-pid, "cannot fork the command");
  const Tracee child(pid);
  wait_for_stop(child);
  child.set_registers(registers_);
  child.set_blocked_signals(blocked_signals_);
  return child;
}

}  // namespace hwtrace::capture
