#pragma once

#include <vector>

#include "flow/hop_table.h"
#include "hwtrace/decoder.h"

namespace hwtrace::analysis {

// Sums one Decoder's counts into a list of edges by run-time address, or into an AFL map. It is
// made to be used again and again: a round costs time only for the hops that ran in it.
class EdgeCollector final : public flow::CountSink {
 public:
  // Starts a round, which fills `afl_map` if there is one.
  void begin(std::span<std::uint8_t> afl_map = {});

  void on_counts(flow::HopTable& hops) override;
  void on_gap(const Event& gap, const flow::Context& context) override;

  void forget_blocks() override { edge_of_hop_.clear(); }

  std::span<const EdgeCount> edges() const { return {listed_.data(), listed_count_}; }
  std::uint64_t gap_count() const { return gap_count_; }
  const Event& first_gap() const { return first_gap_; }

 private:
  struct Edge {
    Address from = 0;
    Address to = 0;
    std::uint32_t hash = 0;
    std::uint32_t place = 0;  // in `listed_`
    std::uint64_t round = 0;  // the last in which it had one
  };

  std::uint32_t add_edge(const flow::Hop& hop, const image::Mapping& target_mapping);
  std::uint32_t& slot_of(Address from, Address to);
  void make_room_for(std::size_t edge_count);

  // Blocks overlap, so several hops can be one edge.
  std::vector<std::uint32_t> edge_of_hop_;
  std::vector<std::uint32_t> edges_by_ends_;  // a hash table that is small for holding no keys
  LargeVector<Edge> edges_;

  std::uint64_t round_ = 1;
  std::span<std::uint8_t> afl_map_;
  LargeVector<EdgeCount> listed_;
  std::size_t listed_count_ = 0;
  std::uint64_t gap_count_ = 0;
  Event first_gap_;
};

// By `from` and then `to`, with one entry for each pair.
std::vector<EdgeCount> sorted_and_summed(std::vector<EdgeCount> edges);

}  // namespace hwtrace::analysis
