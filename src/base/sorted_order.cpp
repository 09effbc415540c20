#include "base/sorted_order.h"

#include <array>
#include <bit>
#include <numeric>

namespace hwtrace {
namespace {

constexpr unsigned digit_bits = 9;
constexpr std::size_t least_for_digits = 256;

// One stable pass for each digit of `field` in which the ranks differ, the lowest first.
template <typename Field>
void sort_by_digits(LargeVector<Rank>& ranks, LargeVector<Rank>& spare, Field Rank::* field) {
  std::uint64_t differing = 0;
  for (const Rank& rank : ranks) differing |= rank.*field ^ ranks.front().*field;
  while (differing != 0) {
    std::array<std::uint32_t, 1 << digit_bits> places = {};
    const int shift = std::countr_zero(differing);
    const auto place_of = [&](const Rank& rank) -> std::uint32_t& {
      return places[(rank.*field >> shift) % places.size()];
    };
    for (const Rank& rank : ranks) ++place_of(rank);
    std::exclusive_scan(places.begin(), places.end(), places.begin(), std::uint32_t{0});
    for (const Rank& rank : ranks) spare[place_of(rank)++] = rank;
    ranks.swap(spare);
    differing &= ~(std::uint64_t{places.size() - 1} << shift);
  }
}

}  // namespace

void sort_ranks(LargeVector<Rank>& ranks) {
  if (ranks.size() < least_for_digits) {
    std::ranges::stable_sort(ranks, {},
                             [](const Rank& rank) { return std::pair(rank.group, rank.value); });
    return;
  }
  LargeVector<Rank> spare(ranks.size());
  sort_by_digits(ranks, spare, &Rank::value);
  sort_by_digits(ranks, spare, &Rank::group);
}

}  // namespace hwtrace
