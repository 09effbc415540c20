#pragma once

#include "capture/perf/event.h"

namespace hwtrace::capture::perf {

// The kernel's own reports of what a decoder must know. It needs no trace hardware.
class SidebandWatch {
 public:
  enum class Subject : std::uint8_t {
    tasks,        // forks, exits, names, mappings and switches
    names,        // only the first three, with a wake-up for each
    kernel_code,  // patches, and code outside the kernel's image
  };
  // A Mapping has no build id yet. `writable` is about a Mapping.
  using Take = std::function<void(sideband::Record record, bool writable)>;

  // Watching begins now, or at the scope's exec, on all CPUs: threads are born and map code on
  // those that are not traced too. What happened before is not reported.
  SidebandWatch(System& system, const Scope& scope, Subject subject);

  // The records of one CPU come in time order.
  void drain(const Take& take);

  std::vector<CpuEvents*> events();
  std::optional<TickRate> rate() const { return cpus_.front().rate(); }

 private:
  std::vector<CpuEvents> cpus_;
};

}  // namespace hwtrace::capture::perf
