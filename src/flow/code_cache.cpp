#include "flow/code_cache.h"

#include <algorithm>

namespace hwtrace::flow {
namespace {

constexpr std::size_t max_block_instructions = 256;
constexpr Address max_block_size = max_block_instructions * x86::max_instruction_size;

bool is_same_place(const image::Mapping* a, const image::Mapping* b) {
  return a == b || (a != nullptr && b != nullptr && a->module == b->module && a->bias == b->bias);
}

}  // namespace

Nanoseconds CodeCache::next_change() const {
  return changes_applied_ < changes_.size() ? changes_[changes_applied_].time : end_of_time;
}

void CodeCache::move_to(Nanoseconds time) {
  if (time < next_change() &&
      (changes_applied_ == 0 || changes_[changes_applied_ - 1].time <= time)) {
    return;
  }
  const std::size_t due =
      std::ranges::upper_bound(changes_, time, {}, &image::CodeChange::time) - changes_.begin();
  const std::size_t applied = std::exchange(changes_applied_, due);
  if (applied == due) return;
  last_hit_ = {};
  ++shared_.moves;
  if (nodes_.empty()) return;
  for (std::size_t i = std::min(applied, due); i < std::max(applied, due); ++i) {
    drop_changed_blocks(changes_[i]);
  }
}

// Until the next change code is only added, so the last moment before it shows all of it. That
// makes the view independent of how exactly the trace's time is known.
image::AddressSpace::Hit CodeCache::find(Address address) const {
  if (address >= last_hit_start_ && address < last_hit_.end) return last_hit_;
  const image::AddressSpace::Hit hit = space_.find(address, next_change() - 1);
  if (hit.mapping == nullptr) return hit;
  last_hit_start_ = address;
  return last_hit_ = hit;
}

Bytes CodeCache::code_at(Address address) const {
  const auto [mapping, end] = find(address);
  if (mapping == nullptr) return {};
  const Bytes code = mapping->code_at(address);
  return code.first(std::min<std::uint64_t>(code.size(), end - address));
}

bool CodeCache::is_unchanged(const PtBlock& block) const {
  const std::size_t size = block.end - block.start;
  const Bytes now = code_at(block.start);
  const Bytes before = block.mapping->code_at(block.start);
  return is_same_place(find(block.start).mapping, block.mapping) && now.size() >= size &&
         before.size() >= size && std::ranges::equal(now.first(size), before.first(size));
}

// A JIT's new version of a page mostly repeats the old one, so only real changes count.
void CodeCache::drop_changed_blocks(const image::CodeChange& change) {
  const auto drops = [&](NodeId node) {
    const PtBlock& block = graph_.block(node);
    if (block.start >= change.end || block.end <= change.start || is_unchanged(block)) return false;
    graph_.drop(node);
    return true;
  };
  if (nodes_.remove_if(change.start - std::min(change.start, max_block_size), change.end - 1,
                       drops))
    version_ = ++shared_.versions;
}

x86::Instruction CodeCache::decode_across_mappings(Address address) const {
  std::array<std::uint8_t, x86::max_instruction_size> joined{};
  std::size_t size = 0;
  while (size < joined.size()) {
    const Bytes part = code_at(address + size);
    if (part.empty()) break;
    const std::size_t count = std::min(part.size(), joined.size() - size);
    std::copy_n(part.data(), count, &joined[size]);
    size += count;
  }
  return x86::decode(Bytes(joined).first(size), address, isa_);
}

NodeId CodeCache::decode_block(Address start) {
  std::array<std::uint8_t, max_block_instructions> sizes;
  std::size_t count = 0;
  x86::Instruction last;
  Bytes code = code_at(start);
  const std::uintptr_t bias = reinterpret_cast<std::uintptr_t>(code.data()) - start;
  for (Address address = start; !code.empty() && count < sizes.size(); address += last.size) {
    const x86::Instruction next = code.size() < x86::max_instruction_size
                                      ? decode_across_mappings(address)
                                      : instructions_.decode(code, address);
    if (next.status != x86::DecodeStatus::ok) break;
    last = next;
    sizes[count++] = last.size;
    if (!last.is_ordinary()) break;
    code = code.subspan(std::min<std::size_t>(last.size, code.size()));
  }
  if (count == 0) return no_node;
  auto* block = shared_.store.new_block<PtBlock>(start, Bytes(sizes).first(count), last.kind, isa_,
                                                 find(start).mapping);
  block->target = last.target;
  // What is decoded next is likely to lie at one of these. A prefetch of no memory does no harm.
  for (const Address next : {block->end + 48, last.target})
    __builtin_prefetch(reinterpret_cast<const void*>(next + bias));
  block->writes_cr3 = last.writes_cr3;
  block->is_ptwrite = last.is_ptwrite;
  return graph_.add(*block);
}

NodeId CodeCache::node_at(Address address) {
  if (const NodeId known = nodes_.find(address); known != no_node) return known;
  const NodeId node = decode_block(address);
  if (node != no_node) nodes_.add(node);
  return node;
}

GapReason CodeCache::why_no_block(Address address) const {
  const bool unknown = decode_across_mappings(address).status == x86::DecodeStatus::unknown_opcode;
  return unknown ? GapReason::unknown_opcode : GapReason::code_missing;
}

HopId CodeCache::new_hop(const Block& block, Address target, bool taken,
                         const image::Mapping* mapping) {
  const Hop* hop = shared_.store.new_hop(&block, target, taken);
  shared_.hops.add(*hop);
  shared_.hops.target_mapping(hop->id) = mapping;
  ++hop_count_;
  return hop->id;
}

Exit CodeCache::renewed(Exit exit, NodeId from, Address target, bool taken, bool runs_on) {
  const PtBlock& block = graph_.block(from);
  // A hop names the module of its target, so other code there needs another hop.
  const image::Mapping* mapping = target == no_address ? nullptr : find(target).mapping;
  if (exit.hop == no_hop || !is_same_place(shared_.hops.target_mapping(exit.hop), mapping))
    exit.hop = new_hop(block, target, taken, mapping);
  // The kernel's blocks are shared by all processes, so they cannot lead into one, and a far branch
  // can change the mode or the address space.
  const bool stays = (block.start ^ target) >> 63 == 0 && block.kind <= BranchKind::ret;
  return {exit.hop, runs_on && stays && mapping != nullptr ? node_at(target) : no_node};
}

Exit CodeCache::exit(NodeId from, bool taken, bool runs_on) {
  const Address target = taken ? graph_.block(from).target : graph_.block(from).end;
  const Exit exit = renewed(graph_.exits(from).fixed[taken], from, target, taken, runs_on);
  return graph_.exits(from).fixed[taken] = exit;
}

Exit CodeCache::exit_to(NodeId from, Address target, bool runs_on) {
  const BranchKind kind = graph_.kind(from);
  const auto open = [&](Exit exit) {
    if (graph_.is_open(exit)) return exit;
    const bool taken = kind != BranchKind::none && kind != BranchKind::conditional;
    return renewed(exit, from, target, taken, runs_on);
  };
  if (CodeGraph::has_told_exit(kind)) {
    const CodeGraph::Told first = graph_.exits(from).told;
    if (first.target == target || first.exit.hop == no_hop) {
      const Exit exit = open(first.exit);
      graph_.exits(from).told = {exit, target};
      return exit;
    }
  }
  Exit& exit = told_exits_.try_emplace({from, target}, no_exit).first.value();
  return exit = open(exit);
}

HopId CodeCache::prefix(NodeId of, std::uint32_t count) {
  HopId& hop = prefixes_.try_emplace({of, count}, no_hop).first.value();
  if (hop == no_hop) {
    const Block& block = graph_.block(of);
    const Block* part = shared_.store.new_block(block.start, {block.sizes, count}, BranchKind::none,
                                                isa_, block.mapping);
    hop = new_hop(*part, part->end, false, block.mapping);
  }
  return hop;
}

}  // namespace hwtrace::flow
