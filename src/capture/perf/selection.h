#pragma once

#include "capture/kernel_code.h"
#include "capture/perf/event.h"
#include "capture/process.h"
#include "capture/target.h"
#include "pt/gate.h"

namespace hwtrace::capture::perf {

// The filters and triggers of a session, in the kernel's terms. They must be set before tracing
// starts, so a command is first run under ptrace until it has mapped the code that they name.
class Selection {
 public:
  Selection(Recorder& recorder, Target& target, const KernelCode* kernel, unsigned address_ranges);
  ~Selection();

  // Whether the command has passed its exec, and waits for let_go().
  bool holds_target() const { return held_ != 0; }
  void let_go();

  const std::string& filter_text() const { return filter_text_; }
  void adjust(perf_event_attr& trace) const;
  void install(System& system, const Scope& scope, CpuEvents& trace) const;

 private:
  void abandon();
  void hold(Target& target);
  bool run_to_next_loader_call();
  void map_process(std::int32_t pid);
  void map_files_loaded_later();
  void map(const MemoryRegion& region, std::int32_t pid);
  std::string range_text(const AddressRange& range, bool stops) const;

  Recorder& recorder_;
  pt::Gate gate_;
  std::vector<MemoryRegion> regions_;
  std::int32_t held_ = 0;
  std::string filter_text_;
};

[[noreturn]] void fail_without_pause();

}  // namespace hwtrace::capture::perf
