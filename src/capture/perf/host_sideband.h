#pragma once

#include "capture/kernel_code.h"
#include "capture/perf/sideband_watch.h"

namespace hwtrace::capture::perf {

// All the sideband of a hardware trace of this machine, with the code that has no file.
class HostSideband {
 public:
  // `kernel` is null unless the kernel is traced, and outlives this.
  HostSideband(Recorder& recorder, System& system, const Scope& scope, const KernelCode* kernel);

  std::optional<TickRate> rate() const { return tasks_.rate(); }
  std::vector<CpuEvents*> events() { return tasks_.events(); }

  // After Recorder::begin(): what was there before the watch began.
  void record_present(const std::vector<std::int32_t>& pids);
  void drain();
  std::function<void(std::int32_t tid)> on_exit = [](std::int32_t) {};

 private:
  void take(sideband::Record record, bool writable);
  void take_mapping(sideband::Record record, bool writable);

  Recorder& recorder_;
  const KernelCode* kernel_;
  SidebandWatch tasks_;
  std::optional<SidebandWatch> patches_;
  std::vector<std::uint8_t> vdso_;
  bool told_loss_ = false;
};

}  // namespace hwtrace::capture::perf
