#pragma once

#include <algorithm>
#include <array>

#include "hwtrace/types.h"

namespace hwtrace::flow {

// The return addresses that a compressed return can go to. The fields are open to the hot loop,
// which writes a few entries past the top without checking for room.
struct ReturnStack {
  static constexpr std::size_t depth = 64;        // what the CPU keeps
  static constexpr std::ptrdiff_t crowded = 192;  // from this size on, call make_room()

  void make_room() {
    if (size < crowded) return;
    std::copy_n(&entries[size - depth], depth, entries.begin());
    size = depth;
  }

  void apply(std::span<const Address> calls, bool pops) {
    if (pops && size > 0) --size;
    for (const Address address : calls) {
      entries[size++] = address;
      make_room();
    }
  }

  std::array<Address, crowded + depth> entries;
  std::ptrdiff_t size = 0;
};

}  // namespace hwtrace::flow
