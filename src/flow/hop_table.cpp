#include "flow/hop_table.h"

#include <algorithm>
#include <utility>

namespace hwtrace::flow {
namespace {

constexpr HopTable::Onward no_onward = {no_hop, no_hop};
constexpr std::size_t hops_per_growth = 1024;

}  // namespace

void HopTable::add(PtHop& hop) {
  if (hop.id + 1 >= hops_.size()) {
    const std::size_t size = hop.id + hops_per_growth;
    const auto grow = [&](auto& items, auto value) {
      make_room(items, size);
      items.resize(size, value);
    };
    make_room(with_onward_, size);
    grow(hops_, nullptr);
    grow(onward_, no_onward);
    grow(executions_, 0);
    grow(cuts_, 0);
    grow(counted_, 0);
  }
  hops_[hop.id] = &hop;
  ++size_;
}

void HopTable::set_onward(HopId from, bool taken, HopId to) {
  if (onward_[from] == no_onward) with_onward_.push_back(from);
  onward_[from][taken ? 1 : 0] = to;
}

void HopTable::forget_onward() {
  for (const HopId hop : with_onward_) onward_[hop] = no_onward;
  with_onward_.clear();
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
