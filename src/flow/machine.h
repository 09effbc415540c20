#pragma once

#include <mutex>
#include <unordered_map>

#include "flow/kernel_code.h"
#include "flow/process_code.h"
#include "flow/timeline.h"

namespace hwtrace::flow {

// The threads, processes and CPUs of the host or of one guest, over time. After finish() it is
// safe to read from several threads.
class Machine {
 public:
  struct Thread {
    std::int32_t pid = -1;
    std::int32_t tid = -1;
    std::string_view comm;
    const image::AddressSpace* space = nullptr;

    bool operator==(const Thread&) const = default;
  };

  Machine(std::int32_t id, const recording::Recording& recording, const SuppliedCode& supplied);

  // Each in time order.
  void apply(const recording::Change& change);
  void apply(const recording::Switch& change);
  void finish() { processes_.finish(); }

  // Both lower `until` to the time when the answer may change. `cpu` is a guest's vCPU.
  Thread thread_at(std::int32_t tid, Nanoseconds time, Nanoseconds& until,
                   std::int32_t pid = -1) const;
  Thread running_on(std::int32_t cpu, Nanoseconds time, Nanoseconds& until) const;

  std::vector<Thread> latest_threads() const;
  bool has_switches() const { return has_switches_; }
  const image::AddressSpace& unknown_space() const { return unknown_; }
  // Built on first use.
  const KernelCode& kernel() const;
  std::span<const image::Module* const> user_modules() const { return processes_.modules(); }

 private:
  ProcessCode::Image& image_of(std::int32_t pid, Nanoseconds time);
  void set_thread(const recording::Task& task, Nanoseconds time, std::string_view comm);
  std::string_view latest_name(std::int32_t tid) const;

  MachineFiles files_;
  ProcessCode processes_;
  image::AddressSpace unknown_;
  std::unordered_map<std::int32_t, Timeline<Thread>> threads_;
  std::unordered_map<std::int32_t, Timeline<ProcessCode::Image*>> images_;
  std::unordered_map<std::int32_t, Timeline<std::pair<std::int32_t, std::int32_t>>>
      cpus_;  // pid, tid
  bool has_switches_ = false;
  std::vector<const recording::Change*> kernel_changes_;
  mutable std::once_flag kernel_built_;
  mutable std::optional<KernelCode> kernel_;
};

}  // namespace hwtrace::flow
