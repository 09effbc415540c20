#pragma once

#include <limits>
#include <utility>

#include "base/large_pages.h"
#include "base/nonzero.h"
#include "flow/sink.h"

namespace hwtrace::flow {

using HopId = std::uint32_t;
inline constexpr HopId no_hop = std::numeric_limits<HopId>::max();

struct HopCount {
  HopId id = no_hop;
  const Hop* hop = nullptr;
  std::uint64_t executions = 0;
  // How many of them ran on at the target with no interrupt, gap or pause between. If the block
  // ends in a conditional branch, jump, call or return, this is the count of an edge.
  std::uint64_t arrivals = 0;
  const image::Mapping* target_mapping = nullptr;  // set if `arrivals` is not 0
};

// Hops by number, and how often each ran. What is touched for every branch lies in arrays of its
// own, so that the code of a large program still fits the CPU's caches.
class HopTable {
 public:
  void add(const Hop& hop) {
    size_ = std::max<std::size_t>(size_, hop.id + 1);
    if (size_ >= hops_.size()) grow();
    hops_[hop.id] = &hop;
  }
  const Hop& operator[](HopId id) const { return *hops_[id]; }
  // One more than the highest number.
  std::size_t size() const { return size_; }
  // Null if no code is known there.
  const image::Mapping*& target_mapping(HopId id) { return target_mappings_[id]; }

  void count(HopId id, std::uint64_t executions) { executions_[id] += executions; }
  // Of the executions, those that did not run on at the hop's target.
  void cut(HopId id, std::uint64_t executions) { cuts_[id] += executions; }

  // Calls visit(HopCount) for each hop that has run, and resets its count.
  template <typename Visit>
  void take_counts(Visit visit) {
    take_nonzero(std::span(executions_), size_,
                 [&, hops = hops_.data(), cuts = cuts_.data(), mappings = target_mappings_.data()](
                     HopId id, std::uint64_t executions) {
                   const std::uint64_t arrivals = executions - std::exchange(cuts[id], 0);
                   visit(HopCount{id, hops[id], executions, mappings[id] != nullptr ? arrivals : 0,
                                  mappings[id]});
                 });
  }

 private:
  [[gnu::noinline]] void grow() {
    resize_ahead(size_, hops_, target_mappings_, executions_, cuts_);
  }

  std::size_t size_ = 0;
  LargeVector<const Hop*> hops_;
  LargeVector<const image::Mapping*> target_mappings_;
  LargeVector<std::uint64_t> executions_;
  LargeVector<std::uint64_t> cuts_;
};

}  // namespace hwtrace::flow
