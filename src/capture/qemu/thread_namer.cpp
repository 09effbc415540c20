#include "capture/qemu/thread_namer.h"

#include <algorithm>
#include <utility>

#include "recording/vm_records.h"

namespace hwtrace::capture::qemu {
namespace {

constexpr std::size_t max_reported_switches = 1 << 20;

}  // namespace

void ThreadNamer::plugin_switch(std::int32_t vcpu, Ticks time, const ThreadIdentity& thread) {
  const auto [entry, is_new] = vcpus_.try_emplace(vcpu);
  entry->second.waiting.push_back({time, thread});
  plugin_sees_switches_ |= !is_new;
  if (thread.tid >= 0) plugin_name(time, thread);
}

// An agent reports each new name itself.
void ThreadNamer::plugin_name(Ticks time, const ThreadIdentity& thread) {
  plugin_reads_ids_ = true;
  if (watermark_ != 0 || thread.tid == 0) return;
  const std::string name(thread.name.begin(), std::ranges::find(thread.name, '\0'));
  if (std::exchange(names_[thread.tid], name) == name) return;
  output_({time, {thread.pid, thread.tid}, sideband::Name{name}});
}

void ThreadNamer::agent_switch(const sideband::Record& record, const sideband::Switch& change) {
  const auto vcpu = vcpus_.find(record.cpu);
  if (vcpu == vcpus_.end()) return;
  // The plugin does not know this kernel's way of switching stacks.
  if (!plugin_sees_switches_) return output_(record);
  // A thread that is already reaped has no ids.
  if (!change.out || change.other_tid < 0) return;
  std::deque<AgentSwitch>& reported = vcpu->second.reported;
  if (reported.size() == max_reported_switches) reported.pop_front();
  reported.push_back({record.time, {change.other_pid, change.other_tid}, change.preempted});
}

void ThreadNamer::release(Ticks now) {
  const auto is_due = [&](Ticks time) {
    return time + tolerance_ <= watermark_ || time + patience_ <= now;
  };
  for (auto& [index, vcpu] : vcpus_) {
    for (; !vcpu.waiting.empty() && is_due(vcpu.waiting.front().time); vcpu.waiting.pop_front()) {
      put_out(index, vcpu, vcpu.waiting.front());
    }
  }
}

void ThreadNamer::put_out(std::int32_t index, Vcpu& vcpu, const PluginSwitch& change) {
  bool preempted = false;
  // The kernel reports a switch just before it makes it.
  while (!vcpu.reported.empty() && vcpu.reported.front().time <= change.time + tolerance_) {
    if (change.thread.tid < 0) tasks_[change.thread.number] = vcpu.reported.front().next;
    preempted = vcpu.reported.front().preempted;
    vcpu.reported.pop_front();
  }
  const sideband::Task next = task_of(change);
  const sideband::Task last = std::exchange(vcpu.running, next);
  if (last.tid < 0) return output_({change.time, next, sideband::TraceStart{}, index});
  output_({change.time, last, sideband::Switch{true, preempted, next.pid, next.tid}, index});
  output_({change.time, next, sideband::Switch{false, false, last.pid, last.tid}, index});
}

sideband::Task ThreadNamer::task_of(const PluginSwitch& change) {
  const ThreadIdentity& thread = change.thread;
  if (thread.tid >= 0) return {thread.pid, thread.tid};
  const auto tid = static_cast<std::int32_t>(recording::first_unnamed_tid + thread.number);
  const auto [task, is_new] = tasks_.try_emplace(thread.number, sideband::Task{tid, tid});
  if (is_new) output_({change.time, task->second, sideband::Name{"unnamed"}});
  return task->second;
}

}  // namespace hwtrace::capture::qemu
