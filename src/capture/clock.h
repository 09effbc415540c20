#pragma once

#include "hwtrace/trace_format.h"

namespace hwtrace::capture {

// CLOCK_MONOTONIC.
Nanoseconds monotonic_time();

// The time stamp counter; on a CPU without one, monotonic_time().
inline Ticks read_ticks() {
#if defined(__x86_64__)
  return __builtin_ia32_rdtsc();
#else
  return monotonic_time();
#endif
}

// Measures the counter against CLOCK_MONOTONIC, which takes about a millisecond.
TickRate measure_tick_rate();

}  // namespace hwtrace::capture
