#pragma once

#include <optional>
#include <string>
#include <vector>

#include "hwtrace/read_options.h"

namespace hwtrace {

// From the time stamp counter to the recording's clock, as perf defines it.
struct TickRate {
  std::uint64_t shift = 0;
  std::uint64_t multiplier = 1;
  std::uint64_t zero = 0;

  Nanoseconds to_nanoseconds(Ticks ticks) const {
    return zero + (ticks >> shift) * multiplier +
           (((ticks & ((Ticks{1} << shift) - 1)) * multiplier) >> shift);
  }
  Ticks ticks_in(Nanoseconds duration) const {
    return (duration / multiplier << shift) + (duration % multiplier << shift) / multiplier;
  }
};

// The bits of IA32_RTIT_CTL, which perf's `config` for intel_pt shares.
namespace rtit {
inline constexpr std::uint64_t enable = 1 << 0;
inline constexpr std::uint64_t cyc = 1 << 1;
inline constexpr std::uint64_t kernel = 1 << 2;
inline constexpr std::uint64_t user = 1 << 3;
inline constexpr std::uint64_t mtc = 1 << 9;
inline constexpr std::uint64_t tsc = 1 << 10;
inline constexpr std::uint64_t no_return_compression = 1 << 11;
inline constexpr std::uint64_t ptwrite = 1 << 12;
inline constexpr std::uint64_t branches = 1 << 13;
inline constexpr unsigned mtc_period_shift = 14;
inline constexpr unsigned cyc_threshold_shift = 19;
inline constexpr unsigned psb_period_shift = 24;
}  // namespace rtit

// What a source's buffers hold.
struct TraceFormat {
  bool per_cpu = false;  // else each buffer is one thread's
  bool guests = false;   // sideband::VirtualCpu records may come
  bool user = true;
  bool kernel = false;
  // With `per_cpu`: Switch records name the other task too.
  bool cpu_wide_switches = true;

  std::uint32_t pmu_type = 8;
  std::uint64_t config = rtit::enable | rtit::tsc | rtit::branches;
  std::optional<TickRate> rate;  // none if the trace has no time on the sideband's clock

  // Intel PT. A software unit has no errata, so it names no CPU.
  std::optional<CpuModel> cpu;
  std::uint32_t tsc_ctc_numerator = 0;
  std::uint32_t tsc_ctc_denominator = 0;
  unsigned nominal_ratio = 0;
  std::string filter_text;  // the address filters, in perf's syntax

  // If not empty the trace is CoreSight. For each CPU: the magic number of its kind of unit, its
  // number, how many registers follow, and those, as in perf's AUXTRACE_INFO.
  std::vector<std::vector<std::uint64_t>> coresight_units;
  bool coresight_unframed = false;  // one unit's bytes, not 16-byte frames
};

}  // namespace hwtrace
