#pragma once

#include <tsl/robin_map.h>

#include <vector>

#include "flow/sink.h"

namespace hwtrace::analysis {

// Conditional branches either way, jumps, calls and returns.
constexpr bool makes_edges(BranchKind kind) {
  return kind != BranchKind::none && kind <= BranchKind::ret;
}

// The same for an edge in every run, wherever its modules were loaded. Takes module addresses.
std::uint32_t edge_hash(std::string_view from_module, Address from, Address to);

inline void add_to_afl_map(std::span<std::uint8_t> map, std::uint32_t hash, std::uint64_t count) {
  std::uint8_t& byte = map[std::uint64_t{hash} * map.size() >> 32];
  byte = static_cast<std::uint8_t>(std::min<std::uint64_t>(byte + count, 255));
}

// Numbers the edges of one Decoder's hops, by their run-time addresses. Blocks overlap, so several
// hops can be one edge.
class EdgeTable {
 public:
  struct Entry {
    std::uint32_t number = 0;  // from 1; 0 if the hop is no edge
    std::uint32_t hash = 0;
  };

  // `count.arrivals` is not 0.
  Entry find(const flow::HopCount& count) {
    const std::uint32_t id = count.hop->id;
    return id < by_hop_.size() && by_hop_[id].hash != 0 ? by_hop_[id] : add(count);
  }
  std::size_t size() const { return numbers_.size(); }

 private:
  struct PairHash {
    std::size_t operator()(const std::pair<Address, Address>& edge) const {
      return edge_hash("", edge.first, edge.second);
    }
  };

  Entry add(const flow::HopCount& count);

  std::vector<Entry> by_hop_;
  tsl::robin_map<std::pair<Address, Address>, std::uint32_t, PairHash> numbers_;
};

}  // namespace hwtrace::analysis
