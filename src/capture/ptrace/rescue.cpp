#include "capture/ptrace/rescue.h"

#include <sys/ptrace.h>
#include <sys/wait.h>

#include <algorithm>
#include <set>

#include "capture/process.h"
#include "capture/ptrace/stepper.h"
#include "capture/ptrace/wards.h"
#include "hwtrace/error.h"

namespace hwtrace::capture {
namespace {

class Releaser {
 public:
  Releaser(Wards& wards, const Rescue& rescue) : wards_(wards), rescue_(rescue) {}

  void run() {
    std::vector<pid_t> stopped;
    for (const auto& [tid, ward] : wards_.all()) {
      ward.stop ? stopped.push_back(tid) : Tracee(tid).interrupt();
    }
    for (const pid_t tid : stopped) advance(tid);
    while (awaits_a_thread()) {
      const auto report = wards_.next(true);
      if (!report) break;
      ready_.erase(report->tid);
      if (WIFSTOPPED(report->status)) advance(report->tid);
    }
  }

 private:
  // Brings the thread one stop nearer to one where it has the program's own state.
  void advance(pid_t tid) {
    const Tracee tracee(tid);
    Ward& ward = wards_.all().at(tid);
    const int status = *std::exchange(ward.stop, std::nullopt);
    const int event = ptrace_event_of(status);
    if (ward.space) ward.space->lift();
    try {
      if (event == PTRACE_EVENT_EXIT) return let_go(tid);
      if (event == PTRACE_EVENT_STOP) {
        if (tracee.has_tracer_trap_pending()) return tracee.run();
        restore(tracee, ward);
        ready_.insert(tid);
        return;
      }
      const bool has_signal = event == 0 && WSTOPSIG(status) != syscall_stop;
      const int signal = has_signal ? prepare_signal(tracee, ward) : 0;
      if (!ward.own_registers) restore_blocked_signals(tracee, ward);
      tracee.interrupt();
      tracee.run(signal);
    } catch (const TraceeGone&) {
      // Its exit is reported next.
    }
  }

  // Returns 0 for a trap of the tracer's.
  int prepare_signal(const Tracee& tracee, Ward& ward) const {
    const siginfo_t info = tracee.signal_info();
    const bool stepped = info.si_code == TRAP_TRACE && ward.stepped_from != no_address;
    const Address faulted_at = tracee.registers().rip;
    restore(tracee, ward);
    if (info.si_signo == SIGTRAP && (stepped || info.si_code == TRAP_HWBKPT)) return 0;
    tracee.move_fault(faulted_at, tracee.registers().rip);
    return info.si_signo;
  }

  void restore(const Tracee& tracee, Ward& ward) const {
    Registers registers = std::exchange(ward.own_registers, {}).value_or(tracee.registers());
    if (const Address from = std::exchange(ward.stepped_from, no_address); from != no_address) {
      registers.eflags &= ~trap_flag;
      const UniqueFd memory = tracee.open_memory();
      if (registers.rip - from <= 2 && is_pushf(read_memory(memory, from, registers.rip - from))) {
        tracee.poke(registers.rsp, read_value<std::uint64_t>(memory, registers.rsp) & ~trap_flag);
      }
    }
    rescue_.recover(tracee, registers);
    if (registers.was_interrupted()) registers.restart_unless_handled();
    tracee.set_registers(registers);
    tracee.clear_breakpoints();
    restore_blocked_signals(tracee, ward);
  }

  static void restore_blocked_signals(const Tracee& tracee, Ward& ward) {
    if (const auto own = std::exchange(ward.own_blocked_signals, {})) {
      tracee.set_blocked_signals(*own);
    }
  }

  // Lets go of the threads that are ready. One in each address space stays until it can clean up,
  // since the others may exit and never stop. Returns whether any is left.
  bool awaits_a_thread() {
    // A child that was killed at birth can be gone before its parent tells of it.
    std::erase_if(wards_.all(), [](const auto& entry) {
      return (entry.second.exiting && !entry.second.stop) ||
             (entry.second.serial == 0 &&
              std::atoi(status_field(entry.first, "TracerPid").c_str()) != getpid());
    });
    std::set<const Covers*> busy;
    bool any_runs = false;
    for (const auto& [tid, ward] : wards_.all()) {
      any_runs |= !ready_.contains(tid);
      if (!ready_.contains(tid) && !ward.in_vfork) busy.insert(ward.space.get());
    }
    std::map<const Covers*, pid_t> cleaners;
    for (const pid_t tid : std::set(ready_)) {
      const auto ward = wards_.all().find(tid);
      if (ward == wards_.all().end()) continue;  // it has called exec, under another id
      const Covers* const space = ward->second.space.get();
      if (space ? !cleaners.emplace(space, tid).second : !any_runs) let_go(tid);
    }
    for (const auto& [space, tid] : cleaners) {
      if (!busy.contains(space)) clean_up(tid);
    }
    return !wards_.all().empty();
  }

  void clean_up(pid_t tid) {
    try {
      rescue_.clean_up(Tracee(tid));
    } catch (const TraceeGone&) {
      ready_.erase(tid);
      return;
    } catch (const Error&) {
      // What is left does no harm.
    }
    let_go(tid);
  }

  void let_go(pid_t tid) {
    ready_.erase(tid);
    if (ptrace(PTRACE_DETACH, tid, 0L, 0L) == 0) wards_.all().erase(tid);
  }

  Wards& wards_;
  const Rescue& rescue_;
  std::set<pid_t> ready_;
};

}  // namespace

void release_wards(Wards& wards, const Rescue& rescue) {
  rescue.clean_up_system();
  Releaser(wards, rescue).run();
}

}  // namespace hwtrace::capture
