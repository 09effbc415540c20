#pragma once

#include "capture/perf/event.h"

namespace hwtrace::capture::perf {

// The kernel's own reports of what a decoder must know. It needs no trace hardware.
class SidebandWatch {
 public:
  struct Subjects {
    bool tasks = true;         // forks, exits, names, mappings and switches
    bool kernel_code = false;  // patches, and code outside the kernel's image
  };
  // A Mapping has no build id yet. `writable` is about a Mapping.
  using Take = std::function<void(sideband::Record record, bool writable)>;

  // Watching begins now, or at the scope's exec. What happened before is not reported.
  SidebandWatch(System& system, const Scope& scope, Subjects subjects);

  // The records of one CPU come in time order.
  void drain(const Take& take);

  std::vector<CpuEvents*> events();
  std::optional<TickRate> rate() const { return cpus_.front().rate(); }

 private:
  std::vector<CpuEvents> cpus_;
};

}  // namespace hwtrace::capture::perf
