#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/rope.h"
#include "hwtrace/read_options.h"
#include "pt/config.h"

namespace hwtrace::recording {

// From the time stamp counter to the recording's clock, as perf defines it.
struct TimeConversion {
  std::uint64_t shift = 0;
  std::uint64_t multiplier = 1;
  std::uint64_t zero = 0;

  Nanoseconds to_nanoseconds(Ticks ticks) const {
    return zero + (ticks >> shift) * multiplier +
           (((ticks & ((Ticks{1} << shift) - 1)) * multiplier) >> shift);
  }
};

enum class Protocol : std::uint8_t { intel_pt, coresight };

// The trace of one thread, CPU or vCPU, oldest byte first, with no byte repeated.
struct Stream {
  Protocol protocol = Protocol::intel_pt;
  std::int32_t cpu = -1;  // -1 in a per-thread stream
  std::int32_t tid = -1;  // -1 in a per-CPU stream
  Rope bytes;
  std::vector<std::uint64_t> losses;  // ascending offsets in `bytes` before which data is missing
  Ticks reference = 0;  // a TSC value near the trace, for the top byte that TSC packets lack
  TimeConversion time;
  bool timed = false;  // it has time stamps, on the same clock as the sideband
  pt::TraceConfig pt;
};

struct Recording {
  std::vector<Stream> streams;
  std::vector<std::shared_ptr<const void>> storage;  // owns what the views point into
};

// Recognises the kind of `path` from its content. "-" is standard input.
Recording open(const std::string& path, const RawTraceOptions& options);

}  // namespace hwtrace::recording
