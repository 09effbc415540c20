#pragma once

#include <deque>
#include <functional>
#include <map>
#include <unordered_map>

#include "capture/qemu/protocol.h"
#include "hwtrace/sideband.h"

namespace hwtrace::capture::qemu {

// The plugin knows exactly when a vCPU changes threads, but can read their ids only in a Linux that
// it saw boot. The agent knows them, but its times are a little early and it reports late. This
// joins the two.
// Times are ticks, also in the records that it makes.
class ThreadNamer {
 public:
  // `tolerance`: how far the agent's clock may be off. `patience`: how long to wait for it.
  ThreadNamer(Ticks tolerance, Ticks patience, std::function<void(sideband::Record)> output)
      : tolerance_(tolerance), patience_(patience), output_(std::move(output)) {}

  void plugin_switch(std::int32_t vcpu, Ticks time, const ThreadIdentity& thread);
  void plugin_name(Ticks time, const ThreadIdentity& thread);
  void agent_switch(const sideband::Record& record, const sideband::Switch& change);
  bool plugin_reads_ids() const { return plugin_reads_ids_; }
  void agent_watermark(Ticks time) { watermark_ = time; }

  // Puts out the switches that are named by now, or have waited long enough at `now`.
  void release(Ticks now);
  void release_all() { release(~Ticks{0}); }

 private:
  struct PluginSwitch {
    Ticks time = 0;
    ThreadIdentity thread;
  };
  struct AgentSwitch {
    Ticks time = 0;
    sideband::Task next;
    bool preempted = false;
  };
  struct Vcpu {
    std::deque<PluginSwitch> waiting;
    std::deque<AgentSwitch> reported;
    sideband::Task running;
  };

  void put_out(std::int32_t index, Vcpu& vcpu, const PluginSwitch& change);
  sideband::Task task_of(const PluginSwitch& change);

  Ticks tolerance_;
  Ticks patience_;
  std::function<void(sideband::Record)> output_;
  Ticks watermark_ = 0;
  bool plugin_sees_switches_ = false;
  bool plugin_reads_ids_ = false;
  std::map<std::int32_t, Vcpu> vcpus_;
  std::unordered_map<std::uint32_t, sideband::Task> tasks_;  // by the plugin's number
  std::unordered_map<std::int32_t, std::string> names_;      // by tid
};

}  // namespace hwtrace::capture::qemu
