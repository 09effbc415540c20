#pragma once

#include <mutex>

#include "capture/ptrace/code_mirror.h"
#include "pt/monitor.h"

namespace hwtrace::capture {

// What the threads of one address space share.
struct Process {
  template <typename From>
  Process(From& from, pid_t pid) : code(from, pid) {}

  // Both need the lock. After a failure nothing is covered.
  bool cover(const Tracee& tracee, const std::vector<AddressRange>& ranges);
  void uncover(const Tracee& tracee);

  std::mutex mutex;  // for all the rest
  CodeMirror code;
  std::vector<AddressRange> covers;  // see Tracee::cover()
  std::shared_ptr<void> shared;      // the Runners'
};

// One thread's software unit, with the controls in front of it and its buffer behind it.
class ThreadTrace {
 public:
  ThreadTrace(Recorder& recorder, const sideband::Task& task, const pt::UnitConfig& config);
  ThreadTrace(const ThreadTrace&) = delete;
  ThreadTrace& operator=(const ThreadTrace&) = delete;
  ~ThreadTrace();

  pt::Unit& unit() { return unit_; }
  pt::Monitor& monitor() { return monitor_; }
  const pt::Gate& gate() const { return gate_; }
  // Whether code in the filter would be traced now.
  bool running() { return wanted_ && monitor_.state().running(gate_); }
  void set_wanted(bool wanted);

  // Takes the places in code that was mapped since the last call. Locks the process.
  void update_gate(Process& process);
  void forget_process() { gate_version_ = code_version_ = unknown_version; }

  // The thread, which is stopped, goes on from `registers`. Locks the process.
  void resume(Process& process, const Registers& registers);

  bool has_seen(std::uint64_t code_version) const { return code_version_ == code_version; }

  // The thread has come to `pc` by the branches reported so far, or by none.
  void hold_at(Address pc) { position_ = pc; }
  // It runs `pc` next. If that is not where it was held, the kernel moved it.
  void continue_at(Address pc, Ticks now);
  // Tracing goes off and on again before `pc`, which is where a decoder takes up new code.
  void restart_at(Address pc, Ticks now);
  // Tracing ends where the thread is held.
  void interrupt();
  // The last instruction was a system call.
  void enter_kernel();
  bool in_user_code() const { return in_user_code_; }
  std::uint64_t kernel_entries() const { return kernel_entries_; }

  // Unless the session has no timing.
  void stamp(Ticks now) {
    if (timed_) unit_.time(now);
  }
  // Since the last time stamp the thread has only waited for the recorder. Give the time next.
  void note_wait(Ticks now);

 private:
  static constexpr std::uint64_t unknown_version = ~std::uint64_t{0};

  TickRate rate_;
  Buffer& buffer_;
  pt::Unit unit_;
  pt::Gate gate_;
  pt::Monitor monitor_;
  std::uint64_t gate_version_ = unknown_version;
  std::uint64_t code_version_ = unknown_version;
  std::uint64_t kernel_entries_ = 0;
  Address position_ = no_address;
  bool in_user_code_ = false;
  bool wanted_ = true;
  bool timed_;
};

}  // namespace hwtrace::capture
