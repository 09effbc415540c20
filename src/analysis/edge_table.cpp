#include "analysis/edge_table.h"

namespace hwtrace::analysis {

std::uint32_t edge_hash(std::string_view from_module, Address from, Address to) {
  constexpr std::uint64_t odd = 0x9e3779b97f4a7c15;
  std::uint64_t hash = from;
  // The file's name without its folder, so that a program keeps its map when it moves.
  for (const char letter : from_module.substr(from_module.rfind('/') + 1)) {
    hash = hash * 33 + static_cast<std::uint8_t>(letter);
  }
  hash = (hash * odd + to) * odd;
  return static_cast<std::uint32_t>((hash ^ hash >> 29) * odd >> 32) | 1;
}

EdgeTable::Entry EdgeTable::add(const flow::HopCount& count) {
  const flow::Hop& hop = *count.hop;
  const flow::Block& block = *hop.block;
  if (hop.id >= by_hop_.size()) by_hop_.resize(2 * std::size_t{hop.id} + 1);
  if (!makes_edges(block.kind)) return by_hop_[hop.id] = {0, 1};
  return by_hop_[hop.id] = {
             numbers_.try_emplace({block.last, hop.target}, numbers_.size() + 1).first->second,
             edge_hash(block.mapping->module->path(), block.mapping->module_address(block.last),
                       count.target_mapping->module_address(hop.target))};
}

}  // namespace hwtrace::analysis
