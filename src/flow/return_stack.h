#pragma once

#include <algorithm>
#include <array>

#include "flow/code_graph.h"

namespace hwtrace::flow {

// The calls that a compressed return can go back to, each as the block that it ends. A hot loop
// keeps `size` to itself for a while, and writes a few entries above the top without checking for
// room.
class ReturnStack {
 public:
  static constexpr std::size_t depth = 64;        // what the CPU keeps
  static constexpr std::ptrdiff_t crowded = 127;  // `size` stays below it

  ReturnStack() { std::fill_n(entries_.begin(), floor, no_node); }

  // These two take a size of -1 too.
  NodeId* above(std::ptrdiff_t at_size) { return &entries_[floor + at_size]; }
  // The last call in the low half, and the one before it in the high half; no_node for none.
  std::uint64_t last_two(std::ptrdiff_t at_size) const {
    // One load could not take its halves from two recent stores.
    const volatile NodeId* const end = &entries_[floor + at_size];
    return end[-1] | std::uint64_t{end[-2]} << 32;
  }
  // The oldest first.
  std::span<const NodeId> last(std::size_t most) const {
    return std::span(entries_).subspan(floor, size).last(std::min<std::size_t>(most, size));
  }

  [[gnu::noinline]] void apply(std::ptrdiff_t pops, std::span<const NodeId> calls) {
    size -= std::min(pops, size);
    for (const NodeId call : calls) {
      *above(size++) = call;
      if (size < crowded) continue;
      std::copy(above(size - depth), above(size), above(0));
      size = depth;
    }
  }

  std::ptrdiff_t size = 0;

 private:
  static constexpr std::ptrdiff_t floor = 3;

  std::array<NodeId, floor + crowded + 8> entries_;
};

}  // namespace hwtrace::flow
