#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <numeric>
#include <span>
#include <utility>

namespace hwtrace {

inline constexpr std::size_t nonzero_block = 32;

// Calls visit(index, number) for each of the first `size` numbers that is not 0, and makes it 0.
// Zeros must follow them, up to a multiple of `nonzero_block`.
template <typename Number, typename Visit>
void take_nonzero(std::span<Number> numbers, std::size_t size, Visit visit) {
  for (std::size_t first = 0; first < size; first += nonzero_block) {
    // A loop with no exit passes over zeros fastest.
    const auto block = numbers.subspan(first).template first<nonzero_block>();
    if (std::reduce(block.begin(), block.end(), Number{0}, std::bit_or()) == 0) continue;
    for (std::size_t i = 0; i < nonzero_block; ++i) {
      if (block[i] != 0) visit(first + i, std::exchange(block[i], 0));
    }
  }
}

}  // namespace hwtrace
