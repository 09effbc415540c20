#pragma once

#include "capture/ptrace/stepper.h"

namespace hwtrace::capture {

// A way to run one thread that is faster than stepping. The Tracer calls it while the thread is
// stopped, and outside enter() and leave() sees only the program's own state.
class Runner {
 public:
  enum class Pace : std::uint8_t {
    outside,     // its next instruction must be stepped
    translated,  // it stops for nothing but signals and requests
    coasting,    // it runs its own code, up to a breakpoint
    watched,     // or up to a system call
  };

  virtual ~Runner() = default;

  // Changes `registers` so that the thread runs fast from there. Throws Error if the process
  // cannot be run this way at all.
  virtual Pace enter(Registers& registers) = 0;
  // Puts the program's own state back in `registers`, and completes the trace up to there.
  virtual void leave(Registers& registers) = 0;
  // After leave(), if a breakpoint has stopped it.
  virtual void hit_breakpoint() = 0;
  // The thread has gone with no stop since enter().
  virtual void lose() = 0;
  // Between enter() and leave(), while the thread runs: brings its buffer up to date.
  virtual void flush() = 0;
  // Likewise, several times a second: whether the thread should stop and enter anew.
  virtual bool wants_stop() = 0;
  // Why the system call in `registers` needs the process released first; empty if it does not.
  virtual std::string why_release(const Registers& registers) const = 0;
};

struct Thread {
  Thread(pid_t pid, pid_t tid) : task{.pid = pid, .tid = tid}, tracee(tid) {}

  bool in_runner() const { return pace != Runner::Pace::outside; }
  bool coasts() const { return pace == Runner::Pace::coasting || pace == Runner::Pace::watched; }

  sideband::Task task;
  Tracee tracee;
  std::string name;
  std::shared_ptr<Process> process;
  std::unique_ptr<ThreadTrace> trace;  // none once the thread has begun to exit
  Stepper stepper;
  std::unique_ptr<Runner> runner;

  Runner::Pace pace = Runner::Pace::outside;
  bool leaving = false;  // to be released at its next stop
  bool exiting = false;
  bool repeats_exec = false;  // when it is released
  bool needs_stop = false;    // once more, before it runs on
  // It stays stopped until all other threads of this process are released, and then calls that.
  pid_t held_for = 0;
  std::function<void()> after_hold;
  int last_signal = 0;
  Address signal_stack = 0;  // the stack pointer where a signal is being delivered
  // How often the same system call was restarted because the tracer's stops made it fail.
  std::uint64_t restarted_call = 0;
  unsigned restarts = 0;
};

}  // namespace hwtrace::capture
