#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace hwtrace {

// Where an item belongs, by group and then by value, and where it is now.
struct Rank {
  std::uint64_t value = 0;
  std::uint32_t group = 0;
  std::uint32_t index = 0;
};

// Equal ones stay in order of their index.
void sort_ranks(std::span<Rank> ranks);

// The ranks of `items`, sorted. It is several times faster than sorting large items themselves.
// rank_of(item) leaves out the index.
template <typename Items, typename RankOf>
std::vector<Rank> sorted_order(const Items& items, RankOf rank_of) {
  std::vector<Rank> ranks(items.size());
  for (std::uint32_t index = 0; index < ranks.size(); ++index) {
    ranks[index] = rank_of(items[index]);
    ranks[index].index = index;
  }
  sort_ranks(ranks);
  return ranks;
}

}  // namespace hwtrace
