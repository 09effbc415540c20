#include "flow/walker.h"

#include <algorithm>
#include <bit>

namespace hwtrace::flow {
namespace {

// Blocks that may run on end without a packet.
constexpr std::size_t max_silent_blocks = 16384;

bool needs_packet(BranchKind kind) {
  return kind != BranchKind::none && kind != BranchKind::jump && kind != BranchKind::call;
}

bool is_direct(BranchKind kind) { return kind == BranchKind::jump || kind == BranchKind::call; }

// How many instructions of `block` come before `address`, if one of them begins there.
std::optional<std::uint32_t> index_in(const Block& block, Address address) {
  if (address < block.start || address > block.last) return std::nullopt;
  std::uint32_t index = 0;
  Address at = block.start;
  while (at < address) at += block.sizes[index++];
  return at == address ? std::optional(index) : std::nullopt;
}

}  // namespace

// The kernel's blocks are shared by all processes, so they cannot point into one, and a far branch
// can change the mode or the address space.
inline void Walker::link_from(PtHop* hop) {
  const bool stays =
      (hop->block->start ^ hop->target) >> 63 == 0 && hop->block->kind <= BranchKind::ret;
  link_ = stays ? hop : nullptr;
}

Walker& Walker::start(Address from, HopId way_in, Address return_address) {
  walk_.hops.clear();
  walk_.calls.clear();
  walk_.pops = false;
  walk_.outcomes_used = 0;
  walk_.next = from;
  walk_.need = Need::nothing;
  walk_.failure = GapReason::none;

  link_ = nullptr;
  if (way_in != no_hop && hops_[way_in].target == from) link_from(&hops_[way_in]);
  if (return_address != no_address) walk_.calls.push_back(return_address);
  return *this;
}

const Walk& Walker::fail(GapReason reason) {
  walk_.failure = reason;
  return walk_;
}

// The block has run; only the way out of it is in doubt.
const Walk& Walker::mismatch(PtBlock& block) {
  take_to(block, no_address);
  walk_.next = block.last;
  return fail(GapReason::mismatch);
}

inline PtBlock* Walker::next_block() {
  if (PtBlock* linked = link_ != nullptr ? link_->live_next() : nullptr) return linked;
  CodeCache& code = code_of(walk_.next);
  PtBlock* block = code.block_at(walk_.next);
  if (block == nullptr) fail(code.why_no_block(walk_.next));
  if (link_ != nullptr) link_->next = block;
  return block;
}

inline void Walker::push(PtHop* hop) {
  walk_.hops.push_back(hop->id);
  walk_.next = hop->target;
  link_from(hop);
  const Block& block = *hop->block;
  // A call to the next instruction only reads the IP, and the CPU leaves it off its return stack.
  // Every near return pops, compressed or not (Intel SDM, "Indirect Transfer Compression").
  if (block.kind == BranchKind::indirect_call ||
      (block.kind == BranchKind::call && hop->target != block.end)) {
    walk_.calls.push_back(block.end);
  } else if (block.kind == BranchKind::ret) {
    walk_.pops = walk_.calls.empty();
    if (!walk_.pops) walk_.calls.pop_back();
  }
}

inline void Walker::take(PtBlock& block, bool taken) {
  push(code_of(block.start).exit(block, taken));
}

void Walker::take_to(PtBlock& block, Address target) {
  push(code_of(block.start).exit_to(block, target));
}

// Runs to the first block that needs a packet or that `stops_at` picks, and returns it unrun.
template <typename Predicate>
PtBlock* Walker::run_until(Predicate stops_at) {
  const PtBlock* marked = nullptr;  // Brent's cycle detection
  for (std::size_t count = 1;; ++count) {
    PtBlock* block = next_block();
    if (block == nullptr || needs_packet(block->kind) || stops_at(*block)) return block;
    if (block == marked || count > max_silent_blocks) {
      walk_.hops.resize(walk_.hops.size() - (count - 1));
      fail(GapReason::endless_loop);
      return nullptr;
    }
    if (std::has_single_bit(count)) marked = block;
    take(*block, block->kind != BranchKind::none);
  }
}

inline PtBlock* Walker::run_to_decision() {
  return run_until([](const PtBlock&) { return false; });
}

// Goes through conditional branches that have gone this way before, without a look at their blocks.
// Returns how many outcomes are then left.
inline unsigned Walker::follow_onward(pt::Outcomes outcomes, unsigned left) {
  if (link_ == nullptr) return left;
  const HopTable::Onward* onward = hops_.onward();
  HopId hop = link_->id;
  unsigned still_left = left;
  for (; still_left > 0; --still_left) {
    const HopId next = onward[hop][outcomes >> (still_left - 1) & 1];
    if (next == no_hop) break;
    walk_.hops.push_back(hop = next);
  }
  if (still_left == left) return left;
  walk_.outcomes_used += left - still_left;
  walk_.next = hops_[hop].target;
  link_ = (link_->target ^ walk_.next) >> 63 == 0 ? &hops_[hop] : nullptr;
  return still_left;
}

inline void Walker::take_conditional(PtBlock& block, bool taken) {
  PtHop* hop = code_of(block.start).exit(block, taken);
  if (link_ != nullptr && hop->live_next() != nullptr) hops_.set_onward(link_->id, taken, hop->id);
  push(hop);
}

const Walk& Walker::by_outcomes(pt::Outcomes outcomes) {
  unsigned left = pt::count_of(outcomes);

  for (; (left = follow_onward(outcomes, left)) > 0; ++walk_.outcomes_used) {
    PtBlock* block = run_to_decision();
    if (block == nullptr) break;
    const bool taken = (outcomes >> --left & 1) != 0;
    if (block->kind == BranchKind::conditional) {
      take_conditional(*block, taken);
    } else if (block->kind != BranchKind::ret || !config_.return_compression) {
      walk_.need = Need::deferred_tip;
      break;
    } else if (!taken) {
      return mismatch(*block);
    } else if (walk_.calls.empty()) {
      walk_.need = Need::return_address;
      break;
    } else {
      take_to(*block, walk_.calls.back());
    }
  }
  return walk_;
}

const Walk& Walker::by_tip(Address target) {
  PtBlock* block = run_to_decision();
  if (block == nullptr) return walk_;
  if (block->kind == BranchKind::conditional) return mismatch(*block);
  take_to(*block, target);
  return walk_;
}

bool Walker::is_filtered_out(Address address) const {
  return !config_.filters.empty() && std::ranges::none_of(config_.filters, [&](const auto& range) {
    return range.contains(address);
  });
}

const Walk& Walker::by_disable(Address target) {
  // A direct branch out of a filter range gives its target, except under erratum SKL014.
  PtBlock* block = run_until([&](const PtBlock& candidate) {
    if (target != no_address) return is_direct(candidate.kind) && candidate.target == target;
    return candidate.writes_cr3 || (is_direct(candidate.kind) && is_filtered_out(candidate.target));
  });
  if (block == nullptr) return walk_;
  if (is_direct(block->kind)) {
    take(*block, true);
  } else if (block->kind != BranchKind::conditional || target == no_address) {
    take_to(*block, target);
  } else if (target == block->target || target == block->end) {
    take(*block, target != block->end);
  } else {
    return mismatch(*block);
  }
  walk_.next = no_address;
  walk_.need = Need::enable;
  return walk_;
}

const Walk& Walker::to_address(Address address) {
  if (walk_.next == address) return walk_;
  // The block at `address` need not exist: a jump to missing code faults there.
  PtBlock* block = run_until([&](const PtBlock& candidate) {
    return index_in(candidate, address) ||
           (candidate.kind == BranchKind::none ? candidate.end : candidate.target) == address;
  });
  if (block == nullptr) return walk_;
  if (const auto index = index_in(*block, address)) {
    push(code_of(block->start).prefix(*block, *index));
  } else if (needs_packet(block->kind)) {
    return mismatch(*block);
  } else {
    take(*block, block->kind != BranchKind::none);
  }
  return walk_;
}

const Walk& Walker::by_count(std::uint64_t instructions) {
  while (instructions > 0) {
    PtBlock* block = next_block();
    if (block == nullptr) break;
    if (instructions < block->instruction_count) {
      push(code_of(block->start).prefix(*block, instructions));
      break;
    }
    if (needs_packet(block->kind)) return mismatch(*block);
    instructions -= block->instruction_count;
    take(*block, block->kind != BranchKind::none);
  }
  return walk_;
}

const Walk& Walker::through_ptwrite() {
  PtBlock* block = run_until([](const PtBlock& candidate) { return candidate.is_ptwrite; });
  if (block == nullptr) return walk_;
  if (!block->is_ptwrite) return mismatch(*block);
  take(*block, false);
  return walk_;
}

const Walk& Walker::through_cr3_write() {
  const Address from = walk_.next;
  PtBlock* block = run_until([](const PtBlock& candidate) { return candidate.writes_cr3; });
  if (block == nullptr) return walk_;
  if (block->writes_cr3) {
    take(*block, false);
  } else {
    start(from);
  }
  return walk_;
}

}  // namespace hwtrace::flow
