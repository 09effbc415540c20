#pragma once

#include <algorithm>

#include "hwtrace/types.h"

namespace hwtrace::analysis {

inline constexpr std::size_t afl_map_size = 1 << 16;

// Adds an edge, given by module addresses, to a map of any size. Counters stop at 255.
inline void add_afl_edge(std::span<std::uint8_t> map, Address from, Address to,
                         std::uint64_t count) {
  constexpr std::uint64_t golden_ratio = 0x9e37'79b9'7f4a'7c15;
  const std::uint64_t hash = ((from * golden_ratio) ^ to) * golden_ratio;
  std::uint8_t& counter = map[((hash >> 32) * map.size()) >> 32];
  counter = static_cast<std::uint8_t>(counter + std::min<std::uint64_t>(count, 255 - counter));
}

}  // namespace hwtrace::analysis
