#pragma once

#include <optional>
#include <vector>

#include "hwtrace/read_options.h"
#include "hwtrace/types.h"

namespace hwtrace::pt {

// How timing packets relate to the time stamp counter. 0 means unknown.
struct ClockConfig {
  unsigned mtc_period = 0;  // an MTC every 2^n crystal ticks
  std::uint32_t tsc_ctc_numerator = 0;
  std::uint32_t tsc_ctc_denominator = 0;
  unsigned nominal_ratio = 0;          // the core-to-bus ratio at which a cycle is one tick
  bool keep_rate_on_overflow = false;  // of cycles, though the frequency may have changed unseen
};

// What a decoder must know of the unit that wrote a trace.
struct TraceConfig {
  std::optional<CpuModel> cpu;        // selects the errata
  std::vector<AddressRange> filters;  // at run-time addresses; empty if none or unknown
  ClockConfig clock;
  bool return_compression = true;  // false only if known to be off
  bool branches = true;            // BranchEn
  bool tnt = true;                 // false under TNT-disable
  bool event_trace = false;        // EventEn
};

}  // namespace hwtrace::pt
