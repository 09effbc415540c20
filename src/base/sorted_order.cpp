#include "base/sorted_order.h"

#include <boost/sort/pdqsort/pdqsort.hpp>

namespace hwtrace {

void sort_ranks(std::span<Rank> ranks) {
  // One wide number compares without a branch.
  const auto number_of = [](const Rank& rank) {
    return __extension__ static_cast<unsigned __int128>(rank.group) << 96 |
           __extension__ static_cast<unsigned __int128>(rank.value) << 32 | rank.index;
  };
  boost::sort::pdqsort_branchless(ranks.begin(), ranks.end(), [&](const Rank& a, const Rank& b) {
    return number_of(a) < number_of(b);
  });
}

}  // namespace hwtrace
