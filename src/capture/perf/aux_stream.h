#pragma once

#include "capture/perf/event.h"
#include "capture/polled_ring.h"

namespace hwtrace::capture::perf {

// The trace events of one CPU and their AUX ring.
class AuxStream {
 public:
  AuxStream(Recorder& recorder, System& system, const perf_event_attr& attr, const Scope& scope,
            std::int32_t cpu, std::function<void(Bytes)> on_sample);

  // With `overwrite` the hardware keeps the last bytes; without, it stops when the ring is full.
  // Returns 0, or the errno.
  int map(std::uint64_t size, bool overwrite);
  // After Recorder::begin(). CoreSight decoders start anew at each part that the kernel reports.
  void open_buffer(bool keep_parts);

  // Moves what the kernel has handed over.
  void drain();
  // The same, to the last byte. The events must be disabled.
  void drain_stopped();
  // The events are enabled again after drain_stopped().
  void mark_pause() { buffer_->mark_loss(); }

  CpuEvents& events() { return events_; }

 private:
  void take(Bytes record);
  void take_aux(std::uint64_t end, std::uint64_t flags);
  std::uint64_t head() const;
  void write_up_to(std::uint64_t end);

  Recorder& recorder_;
  System& system_;
  std::function<void(Bytes)> on_sample_;  // of a breakpoint in their groups
  CpuEvents events_;
  DeviceMemory ring_;
  Buffer* buffer_ = nullptr;
  std::optional<PolledRing> overwritten_;
  bool overwrite_ = false;
  bool keep_parts_ = false;
  bool disabled_by_kernel_ = false;
  std::uint64_t tail_ = 0;
};

}  // namespace hwtrace::capture::perf
