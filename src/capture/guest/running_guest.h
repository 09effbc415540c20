#pragma once

#include "capture/guest/agent_link.h"
#include "capture/guest/kvm_host.h"

namespace hwtrace::capture::guest {

// The guest's side of `record --vm` and `record --domain`: its vCPUs, its clock and its agent.
// With neither option it does nothing.
class RunningGuest {
 public:
  // Throws if the guest cannot be recorded as asked.
  explicit RunningGuest(Recorder& recorder, const HostPaths& paths = {});

  // After Recorder::begin(). `rate` is that of the trace.
  void begin(const TickRate& rate);
  void poll();
  // Waits a moment for what the agent still has.
  void finish();

 private:
  void take(sideband::Record record);

  Recorder& recorder_;
  std::int32_t machine_ = 0;
  std::vector<VcpuThread> vcpus_;
  std::optional<AgentLink> agent_;
  TickRate rate_;
  unsigned watermarks_ = 0;
};

}  // namespace hwtrace::capture::guest
