#pragma once

#include <string>

#include "analysis/timeline.h"

namespace hwtrace::output {

// A slice seldom takes more.
inline constexpr std::size_t perfetto_bytes_per_slice = 64;

// A whole Perfetto trace.
std::string perfetto_trace(const analysis::Timeline& timeline);

}  // namespace hwtrace::output
