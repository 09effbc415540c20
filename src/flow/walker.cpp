#include "flow/walker.h"

#include <algorithm>
#include <utility>

namespace hwtrace::flow {
namespace {

// Blocks that may run on end without a packet.
constexpr std::size_t max_silent_blocks = 16384;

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

Walker& Walker::start(Address from, std::span<const NodeId> open_calls) {
  walk_.hops.clear();
  walk_.calls.clear();
  walk_.returns = 0;
  walk_.pops = false;
  walk_.outcomes_used = 0;
  // A walk often begins where the last one ended.
  if (std::exchange(walk_.next, from) != from || !graph_.is_live(walk_.node)) walk_.node = no_node;
  walk_.need = Need::nothing;
  walk_.failure = GapReason::none;
  open_calls_ = open_calls;
  if (!open_calls.empty()) __builtin_prefetch(&graph_.return_to(open_calls.back()));
  return *this;
}

const Walk& Walker::fail(GapReason reason) {
  walk_.failure = reason;
  return walk_;
}

// The block has run; only the way out of it is in doubt.
const Walk& Walker::mismatch(NodeId node) {
  take_to(node, no_address);
  walk_.next = graph_.block(node).last;
  return fail(GapReason::mismatch);
}

inline NodeId Walker::next_node() {
  if (walk_.node != no_node) return walk_.node;
  CodeCache& code = code_of(walk_.next);
  walk_.node = code.node_at(walk_.next);
  if (walk_.node == no_node) fail(code.why_no_block(walk_.next));
  return walk_.node;
}

inline void Walker::go(Exit exit) {
  walk_.hops.push_back(exit.hop);
  walk_.node = exit.next;
}

void Walker::go_to(Exit exit, Address target) {
  go(exit);
  walk_.next = target;
}

// Going from node to node leaves `next` behind, though in the right half of the address space.
inline void Walker::update_next() {
  if (walk_.node != no_node) walk_.next = graph_.extent(walk_.node).start;
}

// Every near return pops, compressed or not (Intel SDM, "Indirect Transfer Compression").
inline void Walker::track_calls(NodeId left) {
  const BranchKind kind = graph_.kind(left);
  if (kind == BranchKind::call || kind == BranchKind::indirect_call) {
    __builtin_prefetch(&graph_.return_to(left));
    walk_.calls.push_back(left);
  } else if (kind == BranchKind::ret) {
    walk_.pops = walk_.calls.empty();
    if (!walk_.pops) walk_.calls.pop_back();
  }
}

[[gnu::always_inline]] inline void Walker::leave(NodeId node, bool taken, bool runs_on) {
  const Exit known = graph_.exits(node).fixed[taken];
  if (graph_.is_open(known)) [[likely]]
    return go(known);
  const Exit exit = code_of(walk_.next).exit(node, taken, runs_on);
  go_to(exit, hops_[exit.hop].target);
}

inline void Walker::take(NodeId node, bool taken, bool runs_on) {
  leave(node, taken, runs_on);
  update_next();
  track_calls(node);
}

void Walker::take_to(NodeId node, Address target, bool runs_on) {
  go_to(code_of(walk_.next).exit_to(node, target, runs_on), target);
  track_calls(node);
}

inline void Walker::return_to(NodeId call) {
  const NodeId from = walk_.node;
  const CodeGraph::Return& latest = graph_.return_to(call);
  if (latest.from == from && graph_.is_open(latest.exit)) return go(latest.exit);
  const Address target = graph_.extent(call).end();
  const Exit exit = code_of(walk_.next).exit_to(from, target, true);
  graph_.return_to(call) = {from, exit};
  go_to(exit, target);
}

void Walker::take_part(NodeId node, std::uint32_t instructions) {
  const HopId hop = code_of(walk_.next).prefix(node, instructions);
  go_to({hop, no_node}, hops_[hop].target);
}

// Runs to the first block that needs a packet or that `stops_at` picks, and returns it unrun.
template <typename Predicate>
NodeId Walker::run_until(Predicate stops_at) {
  NodeId marked = no_node;  // Brent's cycle detection
  for (std::size_t count = 1;; ++count) {
    const NodeId node = next_node();
    if (node == no_node || needs_packet(graph_.kind(node)) || stops_at(node)) return node;
    if (node == marked || count > max_silent_blocks) {
      walk_.hops.resize(walk_.hops.size() - (count - 1));
      update_next();
      fail(GapReason::endless_loop);
      return no_node;
    }
    if ((count & (count - 1)) == 0) marked = node;
    leave(node, graph_.kind(node) != BranchKind::none, true);
    track_calls(node);
  }
}

NodeId Walker::run_to_decision() {
  return run_until([](NodeId) { return false; });
}

Walker& Walker::expect(pt::Outcomes outcomes) {
  outcomes_left_ = pt::count_of(outcomes);
  outcomes_ = outcomes << (63 - outcomes_left_) << 1;
  return *this;
}

// At the branch that the next outcome must be for, which is not a conditional one.
bool Walker::use_outcome_elsewhere(bool taken) {
  if (graph_.kind(walk_.node) != BranchKind::ret || !config_.return_compression) {
    walk_.need = Need::deferred_tip;
  } else if (!taken) {
    mismatch(walk_.node);
  } else if (walk_.calls.empty() && walk_.returns == open_calls_.size()) {
    walk_.need = Need::return_address;
  } else {
    if (walk_.calls.empty()) {
      return_to(open_calls_.rbegin()[walk_.returns++]);
    } else {
      return_to(walk_.calls.back());
      walk_.calls.pop_back();
    }
    return true;
  }
  return false;
}

[[gnu::always_inline]] inline void Walker::use_outcome() {
  const bool taken = outcomes_ >> 63 != 0;
  const auto is_at_conditional = [&] { return graph_.kind(walk_.node) == BranchKind::conditional; };
  const bool decides = is_at_conditional() || run_to_decision() != no_node;
  if (decides && is_at_conditional()) [[likely]] {
    leave(walk_.node, taken, true);
  } else if (!decides || !use_outcome_elsewhere(taken)) {
    outcomes_left_ = 0;
    return;
  }
  ++walk_.outcomes_used;
  outcomes_ <<= 1;
  --outcomes_left_;
}

// Blocks are numbered as they are met, so where the last one lies is often fetched with the others.
const Walk& Walker::use_outcomes() {
  for (; outcomes_left_ != 0; __builtin_prefetch(&graph_.extent(walk_.node))) use_outcome();
  update_next();
  return walk_;
}

const Walk& Walker::to_landmark(pt::Outcomes outcomes, unsigned least) {
  const unsigned spare = pt::count_of(outcomes) - least;
  if (by_outcomes(outcomes >> spare).outcomes_used != least) return walk_;
  const pt::Outcomes rest = (outcomes & low_bits(spare)) | pt::Outcomes{1} << spare;
  shortest_walk_ = walk_;
  // Any fixed order will do. Of the visits to one block, the last ranks first.
  const auto rank = [&] { return std::uint64_t{walk_.node * 0x9e3779b9} << 32 | outcomes_left_; };
  expect(rest);
  std::uint64_t first_rank = rank();
  while (outcomes_left_ != 0) {
    use_outcome();
    first_rank = std::min(first_rank, rank());
  }
  update_next();
  const auto unused = static_cast<std::uint32_t>(first_rank);
  if (unused == 0 || walk_.outcomes_used != least + spare) return walk_;
  std::swap(walk_, shortest_walk_);
  return by_outcomes(rest >> unused);
}

void Walker::use_outcomes_in_turn(std::span<Walker*> walkers) {
  for (std::size_t busy = walkers.size(); busy != 0;) {
    for (std::size_t i = busy; i-- > 0;) {
      Walker& walker = *walkers[i];
      walker.use_outcome();
      if (walker.outcomes_left_ != 0) {
        __builtin_prefetch(&walker.graph_.exits(walker.walk_.node));
      } else {
        walker.update_next();
        walkers[i] = walkers[--busy];
      }
    }
  }
}

const Walk& Walker::by_tip(Address target) {
  const NodeId node = run_to_decision();
  if (node == no_node) return walk_;
  if (graph_.kind(node) == BranchKind::conditional) return mismatch(node);
  take_to(node, target);
  return walk_;
}

bool Walker::is_filtered_out(Address address) const {
  return !config_.filters.empty() && std::ranges::none_of(config_.filters, [&](const auto& range) {
    return range.contains(address);
  });
}

const Walk& Walker::by_disable(Address target) {
  // A direct branch out of a filter range gives its target, except under erratum SKL014.
  const NodeId node = run_until([&](NodeId id) {
    const PtBlock& candidate = graph_.block(id);
    if (target != no_address) return is_direct(candidate.kind) && candidate.target == target;
    return candidate.writes_cr3 || (is_direct(candidate.kind) && is_filtered_out(candidate.target));
  });
  if (node == no_node) return walk_;
  const PtBlock& block = graph_.block(node);
  if (is_direct(block.kind)) {
    take(node, true, false);
  } else if (block.kind != BranchKind::conditional || target == no_address) {
    take_to(node, target, false);
  } else if (target == block.target || target == block.end) {
    take(node, target != block.end, false);
  } else {
    return mismatch(node);
  }
  walk_.next = no_address;
  walk_.node = no_node;
  walk_.need = Need::enable;
  return walk_;
}

const Walk& Walker::to_address(Address address) {
  if (walk_.next == address) return walk_;
  // The block at `address` need not exist: a jump to missing code faults there.
  const NodeId node = run_until([&](NodeId id) {
    const PtBlock& candidate = graph_.block(id);
    return index_in(candidate, address) ||
           (candidate.kind == BranchKind::none ? candidate.end : candidate.target) == address;
  });
  if (node == no_node) return walk_;
  const PtBlock& block = graph_.block(node);
  if (const auto index = index_in(block, address)) {
    take_part(node, *index);
  } else if (needs_packet(block.kind)) {
    return mismatch(node);
  } else {
    take(node, block.kind != BranchKind::none, false);
  }
  return walk_;
}

const Walk& Walker::by_count(std::uint64_t instructions) {
  while (instructions > 0) {
    const NodeId node = next_node();
    if (node == no_node) break;
    const PtBlock& block = graph_.block(node);
    if (instructions < block.instruction_count) {
      take_part(node, instructions);
      break;
    }
    if (needs_packet(block.kind)) return mismatch(node);
    instructions -= block.instruction_count;
    take(node, block.kind != BranchKind::none);
  }
  return walk_;
}

const Walk& Walker::through_ptwrite() {
  const NodeId node = run_until([&](NodeId id) { return graph_.block(id).is_ptwrite; });
  if (node == no_node) return walk_;
  if (!graph_.block(node).is_ptwrite) return mismatch(node);
  take(node, false);
  return walk_;
}

const Walk& Walker::through_cr3_write() {
  const Address from = walk_.next;
  const NodeId node = run_until([&](NodeId id) { return graph_.block(id).writes_cr3; });
  if (node == no_node) return walk_;
  if (graph_.block(node).writes_cr3) {
    take(node, false, false);
  } else {
    update_next();
    start(from);
  }
  return walk_;
}

}  // namespace hwtrace::flow
