#pragma once

#include <chrono>

#include "capture/ptrace/thread.h"
#include "capture/soft/breakpoints.h"
#include "capture/soft/runtime.h"

namespace hwtrace::capture::soft {

// A thread with nothing to trace can run its own code at full speed, with a hardware breakpoint at
// each place where that could end. It then stops at every system call, for the mappings' sake.
class Coasting {
 public:
  Coasting(Breakpoints& breakpoints, const RecordOptions& options, Thread& thread);
  Coasting(const Coasting&) = delete;
  Coasting& operator=(const Coasting&) = delete;
  ~Coasting();

  // The thread is stopped. Returns whether it is now ready to coast from `registers`.
  // `frames_open`: a function in the filter may yet be returned into.
  bool begin(const Registers& registers, Mode mode, bool frames_open);
  // It has stopped again.
  void end(const Registers& registers);

  // For a thread that has run translated with nothing traced for a while: whether to stop it.
  bool consider(Mode mode, bool frames_open);

 private:
  using Clock = std::chrono::steady_clock;

  std::optional<std::vector<Address>> places(Mode mode, bool frames_open) const;
  bool stack_is_clear(Address stack_pointer) const;
  void disarm();

  Breakpoints& breakpoints_;
  Thread& thread_;
  bool ranges_are_functions_;
  bool ever_paused_;
  bool wanted_;
  bool stack_was_clear_ = false;
  std::optional<std::vector<Address>> armed_;
  TrapUnblocker trap_;
  Clock::time_point not_before_;
  Clock::time_point window_start_;
  Clock::time_point last_stop_;
  Clock::duration stop_cost_ = Clock::duration::max();
  unsigned stops_in_window_ = 0;
};

}  // namespace hwtrace::capture::soft
