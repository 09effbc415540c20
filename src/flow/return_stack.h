#pragma once

#include <algorithm>
#include <array>

#include "hwtrace/types.h"

namespace hwtrace::flow {

// The return addresses that a compressed return can go to. A hot loop keeps `size` to itself for
// a while, and writes a few entries above the top without checking for room.
class ReturnStack {
 public:
  static constexpr std::size_t depth = 64;        // what the CPU keeps
  static constexpr std::ptrdiff_t crowded = 127;  // `size` stays below it

  ReturnStack() { entries_[0] = no_address; }

  // no_address at size 0.
  Address top_at(std::ptrdiff_t at_size) const { return entries_[at_size]; }
  Address* above(std::ptrdiff_t at_size) { return &entries_[at_size + 1]; }

  [[gnu::noinline]] void apply(std::span<const Address> calls, bool pops) {
    if (pops && size > 0) --size;
    for (const Address address : calls) {
      entries_[++size] = address;
      if (size < crowded) continue;
      std::copy(above(size - depth), above(size), above(0));
      size = depth;
    }
  }

  std::ptrdiff_t size = 0;

 private:
  std::array<Address, crowded + 8> entries_;
};

}  // namespace hwtrace::flow
