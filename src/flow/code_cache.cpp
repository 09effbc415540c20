#include "flow/code_cache.h"

#include <algorithm>

namespace hwtrace::flow {
namespace {

constexpr std::size_t max_block_instructions = 256;
constexpr Address block_index_page = 4096;
static_assert(max_block_instructions * x86::max_instruction_size <= block_index_page);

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
  last_hit_ = {};
  if (blocks_.empty()) return;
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
  auto page =
      blocks_by_page_.lower_bound(std::max<Address>(change.start / block_index_page, 1) - 1);
  for (; page != blocks_by_page_.end() && page->first <= (change.end - 1) / block_index_page;
       ++page) {
    const std::size_t dropped = std::erase_if(page->second, [&](PtBlock* block) {
      block->stale =
          block->start < change.end && block->end > change.start && !is_unchanged(*block);
      if (block->stale) blocks_.erase(block->start);
      return block->stale;
    });
    if (dropped == 0) continue;
    version_ = ++shared_.versions;
    shared_.hops.forget_onward();
  }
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

PtBlock* CodeCache::decode_block(Address start) {
  std::array<std::uint8_t, max_block_instructions> sizes;
  std::size_t count = 0;
  x86::Instruction last;
  Bytes code = code_at(start);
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
  if (count == 0) return nullptr;
  auto* block = shared_.store.new_block<PtBlock>(start, Bytes(sizes).first(count), last.kind, isa_,
                                                 find(start).mapping);
  block->target = last.target;
  block->writes_cr3 = last.writes_cr3;
  block->is_ptwrite = last.is_ptwrite;
  return block;
}

PtBlock* CodeCache::block_at(Address address) {
  if (const auto known = blocks_.find(address); known != blocks_.end()) return known->second;
  PtBlock* block = decode_block(address);
  if (block == nullptr) return nullptr;
  blocks_.emplace(address, block);
  if (!changes_.empty()) blocks_by_page_[address / block_index_page].push_back(block);
  return block;
}

GapReason CodeCache::why_no_block(Address address) const {
  const bool unknown = decode_across_mappings(address).status == x86::DecodeStatus::unknown_opcode;
  return unknown ? GapReason::unknown_opcode : GapReason::code_missing;
}

PtHop* CodeCache::new_hop(const Block& block, Address target, bool taken,
                          const image::Mapping* mapping) {
  auto* hop = shared_.store.new_hop<PtHop>(&block, target, taken);
  hop->target_mapping = mapping;
  shared_.hops.add(*hop);
  ++hop_count_;
  return hop;
}

// A hop names the module of its target, so other code there needs another hop.
PtHop* CodeCache::refresh(PtHop*& hop, const PtBlock& block, Address target, bool taken) {
  const image::Mapping* mapping = target == no_address ? nullptr : find(target).mapping;
  if (hop == nullptr || !is_same_place(hop->target_mapping, mapping)) {
    hop = new_hop(block, target, taken, mapping);
  }
  return hop;
}

PtHop* CodeCache::exit_to(PtBlock& block, Address target) {
  const bool taken = block.kind != BranchKind::none && block.kind != BranchKind::conditional;
  if (block.kind == BranchKind::ret || block.kind == BranchKind::indirect_call ||
      block.kind == BranchKind::indirect_jump) {
    for (PtHop*& hop : block.exits) {
      if (hop == nullptr || hop->target == target) return fresh(hop, block, target, taken);
    }
  }
  return fresh(told_exits_[{&block, target}], block, target, taken);
}

PtHop* CodeCache::prefix(const PtBlock& block, std::uint32_t count) {
  PtHop*& hop = prefixes_[{&block, count}];
  if (hop == nullptr) {
    const Block* part = shared_.store.new_block(block.start, {block.sizes, count}, BranchKind::none,
                                                isa_, block.mapping);
    hop = new_hop(*part, part->end, false, block.mapping);
  }
  return hop;
}

}  // namespace hwtrace::flow
