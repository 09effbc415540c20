#pragma once

#include <set>

#include "capture/perf/sideband_watch.h"
#include "hwtrace/source.h"

namespace hwtrace::capture::perf {

// For --comm. The kernel cannot choose threads by name, but it tells of each new name at once, and
// this gives trace events to the threads that have the wanted one.
class NamedThreads {
 public:
  // `scope` is where to look. `traces` are those of a Scope::by_name.
  NamedThreads(Recorder& recorder, System& system, const Scope& scope,
               std::vector<CpuEvents*> traces);

  std::vector<CpuEvents*> events() { return names_.events(); }
  void add_present(const std::vector<std::int32_t>& pids);
  void drain();

 private:
  void set_traced(std::int32_t tid, bool traced);

  Recorder& recorder_;
  SidebandWatch names_;
  std::vector<CpuEvents*> traces_;
  std::set<std::int32_t> traced_;
};

}  // namespace hwtrace::capture::perf
