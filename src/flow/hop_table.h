#pragma once

#include <limits>

#include "base/large_pages.h"
#include "flow/sink.h"

namespace hwtrace::flow {

using HopId = std::uint32_t;
inline constexpr HopId no_hop = std::numeric_limits<HopId>::max();

struct PtHop : Hop {
  const image::Mapping* target_mapping = nullptr;
};

// A Decoder's Intel PT hops by number, and how often each ran. What is touched for every branch
// lies in arrays of its own, so that the code of a large program still fits the CPU's caches.
class HopTable {
 public:
  void add(PtHop& hop);
  PtHop& operator[](HopId id) const { return *hops_[id]; }
  std::size_t size() const { return size_; }

  void count(HopId id, std::uint64_t executions) { executions_[id] += executions; }
  // Of the executions, those that did not run on at the hop's target.
  void cut(HopId id, std::uint64_t executions) { cuts_[id] += executions; }
  // Gives all counts, and resets them.
  void flush(CountSink& sink);

 private:
  std::size_t size_ = 0;
  LargeVector<PtHop*> hops_;

  LargeVector<std::uint64_t> executions_;
  LargeVector<std::uint64_t> cuts_;

  LargeVector<HopCount> counts_;
};

}  // namespace hwtrace::flow
