#include "flow/hop_table.h"

#include <algorithm>

#include "base/bytes.h"

namespace hwtrace::flow {
namespace {

constexpr std::size_t hops_per_growth = 1024;

}  // namespace

void HopTable::add(const Hop& hop) {
  if (hop.id + 1 >= hops_.size()) {
    const std::size_t size = align_up(hop.id + 2, hops_per_growth);
    const auto grow = [&](auto& items, auto value) {
      make_room(items, size);
      items.resize(size, value);
    };

    grow(hops_, nullptr);
    grow(target_mappings_, nullptr);
    grow(executions_, 0);
    grow(cuts_, 0);
  }
  hops_[hop.id] = &hop;
  size_ = std::max<std::size_t>(size_, hop.id + 1);
}

}  // namespace hwtrace::flow
