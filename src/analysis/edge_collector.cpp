#include "analysis/edge_collector.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "analysis/afl_map.h"
#include "base/number_map.h"

namespace hwtrace::analysis {
namespace {

constexpr std::uint32_t unseen_hop = 0;
constexpr std::uint32_t not_an_edge = 1;
constexpr std::uint32_t first_edge = 2;

}  // namespace

void EdgeCollector::begin(std::span<std::uint8_t> afl_map) {
  ++round_;
  afl_map_ = afl_map;
  listed_count_ = gap_count_ = 0;
  first_gap_ = {};
}

void EdgeCollector::on_gap(const Event& gap, const flow::Context&) {
  if (gap_count_++ == 0 || gap.offset < first_gap_.offset) first_gap_ = gap;
}

[[gnu::noinline]] std::uint32_t EdgeCollector::add_edge(const flow::Hop& hop,
                                                        const image::Mapping& target_mapping) {
  const flow::Block& block = *hop.block;
  const Address target = hop.target;
  if (!flow::makes_edges(block.kind)) return not_an_edge;
  const std::uint32_t hash =
      afl_hash(block.mapping->module_address(block.last), target_mapping.module_address(target));
  std::uint32_t& slot = slot_of(block.last, target);
  if (slot == unseen_hop) {
    slot = first_edge + edges_.size();
    edges_.push_back({block.last, target, hash});
    listed_.emplace_back();
  }
  return slot;
}

// Where that edge's number is, or belongs.
std::uint32_t& EdgeCollector::slot_of(Address from, Address to) {
  for (std::size_t at = NumberHash()(std::pair(from, to));; ++at) {
    std::uint32_t& slot = edges_by_ends_[at & (edges_by_ends_.size() - 1)];
    if (slot == unseen_hop ||
        (edges_[slot - first_edge].from == from && edges_[slot - first_edge].to == to))
      return slot;
  }
}

void EdgeCollector::make_room_for(std::size_t edge_count) {
  make_room(edges_, edge_count);
  make_room(listed_, edge_count);
  if (edges_by_ends_.size() >= 2 * edge_count) return;
  edges_by_ends_.assign(std::bit_ceil(2 * edge_count), unseen_hop);
  for (std::uint32_t number = first_edge; const Edge& edge : edges_)
    slot_of(edge.from, edge.to) = number++;
}

[[gnu::flatten]] void EdgeCollector::on_counts(flow::HopTable& hops) {
  edge_of_hop_.resize(std::max(edge_of_hop_.size(), hops.size()));
  make_room_for(edges_.size() + hops.size());
  // Copies, since the stores below could change the members for all that the compiler knows.
  const std::span<std::uint8_t> afl_map = afl_map_;
  const std::uint64_t round = round_;
  std::uint32_t* const edge_of_hop = edge_of_hop_.data();
  EdgeCount* const listed = listed_.data();
  std::uint32_t listed_count = listed_count_;
  hops.take_counts([&](const flow::HopCount& count) {
    if (count.arrivals == 0) return;
    std::uint32_t& number = edge_of_hop[count.id];
    if (number < first_edge) [[unlikely]] {
      if (number == unseen_hop) number = add_edge(*count.hop, *count.target_mapping);
      if (number == not_an_edge) return;
    }
    Edge& edge = edges_[number - first_edge];
    if (!afl_map.empty()) {
      add_afl_count(afl_map, edge.hash, count.arrivals);
    } else if (std::exchange(edge.round, round) == round) {
      listed[edge.place].count += count.arrivals;
    } else {
      edge.place = listed_count++;
      listed[edge.place] = {edge.from, edge.to, count.arrivals};
    }
  });
  listed_count_ = listed_count;
}

std::vector<EdgeCount> sorted_and_summed(std::vector<EdgeCount> edges) {
  const auto ends = [](const EdgeCount& edge) { return std::pair(edge.from, edge.to); };
  std::ranges::stable_sort(edges, {}, ends);
  std::size_t sums = 0;
  for (const EdgeCount edge : edges) {
    if (sums == 0 || ends(edges[sums - 1]) != ends(edge)) edges[sums++] = {edge.from, edge.to};
    edges[sums - 1].count += edge.count;
  }
  edges.resize(sums);
  return edges;
}

}  // namespace hwtrace::analysis
