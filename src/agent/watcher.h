#pragma once

#include <set>

#include "agent/sender.h"
#include "capture/perf/host_sideband.h"

namespace hwtrace::agent {

// Follows all of this guest's threads, mappings and kernel code, for one recorder.
class Watcher {
 public:
  // Sends what is there already.
  explicit Watcher(Sender& sender);

  // Waits for a process to start, end or map code, for a moment at most, and sends what is new.
  void send_news();

 private:
  // Gives every event the clock that TickClock converts.
  class ClockedSystem final : public capture::System {
    UniqueFd perf_event_open(const void* attr, int pid, int cpu, int group) override;
  };

  void open_doorbells(const capture::perf::Scope& scope);
  void send_new_modules();

  Sender& sender_;
  ClockedSystem system_;
  bool emulated_;  // the qemu source keeps the kernel's code itself
  std::optional<capture::KernelCode> kernel_;
  std::optional<capture::perf::HostSideband> sideband_;
  std::vector<capture::perf::CpuEvents> doorbells_;
  std::set<std::pair<std::string, Address>> modules_;
};

}  // namespace hwtrace::agent
