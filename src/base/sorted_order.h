#pragma once

#include <cstdint>

#include "base/large_pages.h"

namespace hwtrace {

// Where an item belongs, by group and then by value, and where it is now.
struct Rank {
  std::uint64_t value = 0;
  std::uint32_t group = 0;
  std::uint32_t index = 0;
};

// Equal ones stay in their order.
void sort_ranks(LargeVector<Rank>& ranks);

// The ranks of `count` items, sorted. It is several times faster than sorting large items
// themselves. rank_of(index) can leave `index` out of its result.
template <typename RankOf>
LargeVector<Rank> sorted_order(std::size_t count, RankOf rank_of) {
  LargeVector<Rank> ranks(count);
  for (std::uint32_t index = 0; index < ranks.size(); ++index) {
    ranks[index] = rank_of(index);
    ranks[index].index = index;
  }
  sort_ranks(ranks);
  return ranks;
}

}  // namespace hwtrace
