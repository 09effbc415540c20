#include "capture/ptrace/start.h"

#include <elf.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/fail.h"
#include "capture/launch.h"
#include "capture/ptrace/guardian_link.h"
#include "capture/ptrace/injector.h"
#include "capture/ptrace/refusals.h"

namespace hwtrace::capture {
namespace {

void run_to_exec(const Tracee& child) {
  for (;;) {
    const int status = wait_for_stop(child);
    if (ptrace_event_of(status) == PTRACE_EVENT_EXEC) return;
    child.run(ptrace_event_of(status) == 0 ? WSTOPSIG(status) : 0);
  }
}

const char* why_untraceable(const Tracee& child) {
  if (!child.registers().runs_64_bit_code())
    return "is a 32-bit program, which needs trace hardware";
  if (!child.open_memory()) return "is not readable; record it as root";
  return nullptr;
}

}  // namespace

Tracee start_traced(const std::vector<std::string>& command) {
  GuardianLink* const guardian = GuardianLink::current();
  Launch launch(command, {}, guardian ? guardian->pid() : 0);
  if (const std::string reason = why_privileged(launch.program()); !reason.empty()) {
    fail("cannot trace {}: it {}, and would lose its privileges; record it as root",
         launch.program(), reason);
  }
  const Tracee child(launch.pid());
  if (const int error = child.seize()) fail_with_errno(error, "cannot trace the command");
  if (guardian) guardian->adopt(launch.pid());
  launch.release();
  try {
    run_to_exec(child);
    if (const char* reason = why_untraceable(child)) {
      kill_and_reap(child.tid());
      fail("cannot trace {}: it {}", launch.program(), reason);
    }
  } catch (const TraceeGone&) {
    launch.check_exec();
    fail("{} was killed as it started", launch.program());
  }
  return child;
}

int wait_for_stop(const Tracee& tracee) {
  const int status = tracee.wait();
  if (!WIFSTOPPED(status)) throw TraceeGone{};
  return status;
}

void repeat_exec(const Tracee& tracee) {
  Registers registers = tracee.registers();
  const auto argument_count = read_value<std::uint64_t>(tracee.open_memory(), registers.rsp);
  registers.rip = find_syscall(tracee);
  registers.rax = SYS_execve;
  registers.rdi = tracee.auxiliary_value(AT_EXECFN);
  registers.rsi = registers.rsp + 8;
  registers.rdx = registers.rsi + 8 * (argument_count + 1);
  tracee.set_registers(registers);
}

void kill_and_reap(pid_t pid) try {
  kill(pid, SIGKILL);
  for (const Tracee tracee(pid); WIFSTOPPED(tracee.wait());) {
    try {
      tracee.run();
    } catch (const TraceeGone&) {
      // Its exit is reported next.
    }
  }
} catch (const std::exception&) {
  // Destructors call this. With no way to wait, the process is dead all the same.
}

}  // namespace hwtrace::capture
