#pragma once

#include "capture/perf/event.h"
#include "capture/perf/selection.h"
#include "capture/perf/slow_calls.h"

namespace hwtrace::capture::perf {

// A session's triggers: hardware breakpoints in the groups of its trace events. Threads inherit
// only those that exist when they are born, so one whose address is not yet known starts disabled.
class Triggers {
 public:
  Triggers(const RecordOptions& options, const Selection& selection, const Scope& scope);

  // Before the trace events are opened, and then for each CPU's.
  void adjust(perf_event_attr& trace) const;
  void install(System& system, CpuEvents& trace) const;

  // Whether one lies in a library that the process has yet to map.
  bool await_code() const;
  void place_in(std::int32_t pid, const std::vector<CpuEvents*>& traces);

  void take_sample(Bytes sample);
  void forget_thread(std::int32_t tid) { ended_.push_back(tid); }
  // After the samples of all CPUs: whether they ask for a snapshot.
  bool snapshot_due(const std::vector<CpuEvents*>& traces);

 private:
  enum class Role : std::uint8_t { start, stop, snapshot, return_address };
  struct Breakpoint {
    Role role = Role::start;
    Address address = 0;               // 0 while it is disabled
    std::optional<FilePlace> not_yet;  // mapped
  };

  perf_event_attr attr_of(const Breakpoint& breakpoint) const;
  void move(Breakpoint& breakpoint, Address address, const std::vector<CpuEvents*>& traces) const;
  bool has(Role role, Address address) const;
  void watch_returns(const std::vector<CpuEvents*>& traces);

  const Scope& scope_;
  bool times_calls_;
  std::vector<Breakpoint> breakpoints_;
  SlowCalls calls_;
  // Since the last snapshot_due().
  std::vector<Hit> hits_;
  std::vector<std::int32_t> ended_;
};

[[noreturn]] void fail_without_pause();

}  // namespace hwtrace::capture::perf
