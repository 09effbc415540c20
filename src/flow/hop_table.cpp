#include "flow/hop_table.h"

#include <algorithm>
#include <utility>

namespace hwtrace::flow {
namespace {

constexpr std::size_t hops_per_growth = 1024;

}  // namespace

void HopTable::add(PtHop& hop) {
  if (hop.id + 1 >= hops_.size()) {
    const std::size_t size = hop.id + hops_per_growth;
    const auto grow = [&](auto& items, auto value) {
      make_room(items, size);
      items.resize(size, value);
    };

    grow(hops_, nullptr);

    grow(executions_, 0);
    grow(cuts_, 0);
    grow(counted_, 0);
  }
  hops_[hop.id] = &hop;
  ++size_;
}

void HopTable::flush(CountSink& sink) {
  const auto counted = std::span(counted_).first(std::exchange(counted_size_, 0));
  counts_.resize(std::max(counts_.size(), counted.size()));
  std::ranges::transform(counted, counts_.begin(), [&](HopId id) {
    const PtHop* hop = hops_[id];
    const std::uint64_t executions = std::exchange(executions_[id], 0);
    const std::uint64_t arrivals = executions - std::exchange(cuts_[id], 0);
    return HopCount{hop, executions, hop->target_mapping != nullptr ? arrivals : 0,
                    hop->target_mapping};
  });
  sink.on_counts(std::span(counts_).first(counted.size()));
}

}  // namespace hwtrace::flow
