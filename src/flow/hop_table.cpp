#include "flow/hop_table.h"

#include <algorithm>
#include <utility>

#include "base/bytes.h"
#include "base/nonzero.h"

namespace hwtrace::flow {
namespace {

constexpr std::size_t hops_per_growth = 1024;

}  // namespace

void HopTable::add(PtHop& hop) {
  if (hop.id + 1 >= hops_.size()) {
    const std::size_t size = align_up(hop.id + 2, hops_per_growth);
    const auto grow = [&](auto& items, auto value) {
      make_room(items, size);
      items.resize(size, value);
    };

    grow(hops_, nullptr);

    grow(executions_, 0);
    grow(cuts_, 0);
  }
  hops_[hop.id] = &hop;
  size_ = hop.id + 1;
}

void HopTable::flush(CountSink& sink) {
  counts_.clear();
  counts_.reserve(size_);
  for_each_nonzero(std::span(executions_), size_, [&](std::size_t id) {
    const PtHop* hop = hops_[id];
    const std::uint64_t executions = std::exchange(executions_[id], 0);
    const std::uint64_t arrivals = executions - std::exchange(cuts_[id], 0);
    counts_.push_back(
        {hop, executions, hop->target_mapping != nullptr ? arrivals : 0, hop->target_mapping});
  });
  sink.on_counts(counts_);
}

}  // namespace hwtrace::flow
