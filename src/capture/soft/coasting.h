#pragma once

#include <chrono>

#include "capture/ptrace/thread.h"
#include "capture/soft/loader.h"
#include "capture/soft/runtime.h"
#include "capture/soft/trap_keeper.h"

namespace hwtrace::capture::soft {

// What the Coastings of one address space share. Only the tracer's thread uses it, but for the
// first two members.
struct Coasters {
  using Clock = std::chrono::steady_clock;

  std::set<pid_t> tids;  // that coast now; under the process's lock
  // Calls out of the filter, less the returns into it.
  std::atomic<std::int64_t> open_frames = 0;

  std::optional<Loader> loader;
  TrapKeeper trap;
  Clock::time_point next_trap_check;
  bool calls_unseen = true;  // a thread may have made system calls that the mirror has not heard of
  std::vector<AddressRange> planned_ranges;
  std::uint64_t planned_files = 0;
  std::optional<std::vector<AddressRange>> plan;
  Clock::time_point next_cover;
};

// A thread with nothing to trace runs its own code, and traps at each place where that could end.
// Up to four such places are hardware breakpoints. More, or ranges that can be entered anywhere,
// are covered with INT3, which lasts only while all threads of the process coast.
class Coasting {
 public:
  using Pace = Runner::Pace;

  Coasting(Recorder& recorder, Thread& thread, Coasters& shared);
  Coasting(const Coasting&) = delete;
  Coasting& operator=(const Coasting&) = delete;
  ~Coasting();

  // The thread is stopped, and the process locked. Gives Pace::outside if it cannot coast now.
  Pace begin(const Registers& registers, Mode mode);
  // Likewise, before it is translated or stepped. Throws if it no longer can be.
  void give_way();
  // Likewise, at the stop after begin().
  void end(const Registers& registers);
  void repair_after_breakpoint();

  // For a thread that runs translated: whether to stop it so that it can coast.
  // `idle`: it has traced nothing for a while.
  bool consider(Mode mode, bool idle);
  // For one that coasts: whether it must begin anew.
  bool needs_renewal();

 private:
  using Clock = Coasters::Clock;

  std::vector<AddressRange> places(Mode mode) const;
  bool suits_breakpoints(const std::vector<AddressRange>& ranges) const;
  bool stack_is_clear(Address stack_pointer, const std::vector<AddressRange>& ranges);
  bool set_traps(const Registers& registers, Mode mode);
  bool arm(const std::vector<AddressRange>& ranges);
  void disarm();
  bool cover(std::vector<AddressRange> ranges, Address pc);
  bool must_watch_calls() const;
  void count_watched_call(const Registers& registers);

  Recorder& recorder_;
  Thread& thread_;
  Process& process_;
  Coasters& shared_;
  bool ranges_are_functions_ = true;
  bool has_absolute_range_ = false;
  bool wanted_ = true;
  bool stack_was_clear_ = false;  // and it has coasted ever since
  std::vector<Address> armed_;
  std::uint64_t blocked_signals_ = 0;
  unsigned calls_to_watch_;
  unsigned calls_in_window_ = 0;
  Clock::time_point window_start_;
  Clock::time_point not_before_;
};

}  // namespace hwtrace::capture::soft
