#pragma once

#include <algorithm>

#include "hwtrace/types.h"

namespace hwtrace::analysis {

inline constexpr std::size_t afl_map_size = 1 << 16;

// Of an edge that is given by module addresses.
constexpr std::uint32_t afl_hash(Address from, Address to) {
  constexpr std::uint64_t golden_ratio = 0x9e37'79b9'7f4a'7c15;
  return ((from * golden_ratio) ^ to) * golden_ratio >> 32;
}

// The map can have any size. Counters stop at 255.
inline void add_afl_count(std::span<std::uint8_t> map, std::uint64_t hash, std::uint64_t count) {
  std::uint8_t& counter = map[(hash * map.size()) >> 32];
  counter = static_cast<std::uint8_t>(counter + std::min<std::uint64_t>(count, 255 - counter));
}

inline void add_afl_edge(std::span<std::uint8_t> map, Address from, Address to,
                         std::uint64_t count) {
  add_afl_count(map, afl_hash(from, to), count);
}

}  // namespace hwtrace::analysis
