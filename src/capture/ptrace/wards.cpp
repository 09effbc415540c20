#include "capture/ptrace/wards.h"

#include <linux/sched.h>
#include <sys/ptrace.h>
#include <sys/wait.h>

#include "capture/process.h"

namespace hwtrace::capture {

std::optional<Report> Wards::next(bool waits) {
  Report report;
  report.tid = waitpid(-1, &report.status, __WALL | (waits ? 0 : WNOHANG));
  if (report.tid <= 0) return std::nullopt;
  if (!WIFSTOPPED(report.status)) {
    wards_.erase(report.tid);
    return report;
  }
  try {
    note_stop(Tracee(report.tid), report.status);
  } catch (const TraceeGone&) {
    // Its exit is reported next.
  }
  Ward& ward = wards_[report.tid];
  ward.stop = report.status;
  ward.serial = ++serial_;
  return report;
}

void Wards::note_stop(const Tracee& tracee, int status) {
  const int event = ptrace_event_of(status);
  if (event == PTRACE_EVENT_EXEC) {
    wards_.erase(static_cast<pid_t>(tracee.event_message()));  // its former id
    wards_[tracee.tid()] = {.space = std::make_shared<Covers>()};
    return;
  }
  Ward& ward = wards_[tracee.tid()];
  ward.in_vfork = event == PTRACE_EVENT_VFORK;
  ward.exiting |= event == PTRACE_EVENT_EXIT;
  if (is_birth(event)) note_child(tracee, ward);
  if (event != 0 || WSTOPSIG(status) != SIGTRAP || !ward.space) return;

  siginfo_t info = tracee.signal_info();
  if (info.si_code != SI_KERNEL) return;
  Registers registers = tracee.registers();
  if (!ward.space->owns(--registers.rip)) return;
  info.si_code = TRAP_HWBKPT;
  tracee.set_signal_info(info);
  tracee.set_registers(registers);
}

void Wards::note_child(const Tracee& tracee, const Ward& parent) {
  const auto child = static_cast<pid_t>(tracee.event_message());
  const bool shares_memory = (tracee.clone_flags() & CLONE_VM) != 0;
  if (parent.space && !shares_memory) parent.space->lift_in_copy(child);
  wards_[child].space = parent.space && shares_memory ? parent.space : std::make_shared<Covers>();
}

// A thread that sleeps in the kernel sees the request on its way out.
void Wards::halt(const Covers& space) {
  std::vector<pid_t> running;
  for (const auto& [tid, ward] : wards_) {
    if (ward.space.get() != &space || ward.stop || ward.exiting) continue;
    Tracee(tid).interrupt();
    running.push_back(tid);
  }
  for (const pid_t tid : running) {
    while (status_field(tid, "State").starts_with('R')) usleep(20);
  }
}

}  // namespace hwtrace::capture
