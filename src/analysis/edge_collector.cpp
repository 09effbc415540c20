#include "analysis/edge_collector.h"

#include "analysis/afl_map.h"

namespace hwtrace::analysis {
namespace {

constexpr std::uint32_t unseen_hop = -1;
constexpr std::uint32_t not_an_edge = -2;

}  // namespace

void EdgeCollector::begin(std::span<std::uint8_t> afl_map) {
  afl_map_ = afl_map;
  listed_count_ = gap_count_ = 0;
  first_gap_ = {};
}

void EdgeCollector::on_gap(const Event& gap, const flow::Context&) {
  if (gap_count_++ == 0 || gap.offset < first_gap_.offset) first_gap_ = gap;
}

std::uint32_t EdgeCollector::add_edge(const flow::HopCount& count) {
  const flow::Block& block = *count.hop->block;
  const Address target = count.hop->target;
  if (!flow::makes_edges(block.kind)) return not_an_edge;
  const auto [entry, is_new] = edge_of_ends_.try_emplace({block.last, target}, edges_.size());
  if (is_new) {
    edges_.push_back({block.last, target,
                      afl_hash(block.mapping->module_address(block.last),
                               count.target_mapping->module_address(target))});
  }
  return entry->second;
}

void EdgeCollector::on_counts(std::span<const flow::HopCount> counts) {
  if (edges_.empty()) edge_of_ends_.reserve(counts.size());
  listed_.resize(std::max(listed_.size(), listed_count_ + counts.size()));
  std::size_t listed_count = listed_count_;
  for (const flow::HopCount& count : counts) {
    if (count.arrivals == 0) continue;
    const std::size_t id = count.hop->id;
    if (id >= edge_of_hop_.size()) edge_of_hop_.resize(2 * id + 1, unseen_hop);
    if (edge_of_hop_[id] == unseen_hop) edge_of_hop_[id] = add_edge(count);
    if (edge_of_hop_[id] == not_an_edge) continue;
    Edge& edge = edges_[edge_of_hop_[id]];
    if (!afl_map_.empty()) {
      add_afl_count(afl_map_, edge.hash, count.arrivals);
    } else if (edge.place < listed_count && listed_[edge.place].from == edge.from &&
               listed_[edge.place].to == edge.to) {
      listed_[edge.place].count += count.arrivals;
    } else {
      edge.place = listed_count++;
      listed_[edge.place] = {edge.from, edge.to, count.arrivals};
    }
  }
  listed_count_ = listed_count;
}

}  // namespace hwtrace::analysis
