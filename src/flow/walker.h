#pragma once

#include <array>
#include <vector>

#include "flow/code_cache.h"
#include "pt/config.h"
#include "pt/lexer.h"

namespace hwtrace::flow {

constexpr bool needs_packet(BranchKind kind) {
  return kind != BranchKind::none && kind != BranchKind::jump && kind != BranchKind::call;
}

// What the flow waits for after a walk.
enum class Need : std::uint8_t {
  nothing,
  enable,          // tracing is off
  return_address,  // the next outcome is a compressed return to a call that the walk was not told
  deferred_tip,    // the next outcomes come after an indirect branch, whose TIP follows them
};

// What one piece of trace says about the code: the hops that ran, and where that leaves the flow.
struct Walk {
  std::vector<HopId> hops;
  std::vector<NodeId> calls;  // those left open
  unsigned returns = 0;       // compressed ones, from calls made before it
  bool pops = false;          // it ends with another return from such a call
  unsigned outcomes_used = 0;
  Address next = no_address;
  NodeId node = no_node;  // at `next`, if known
  Need need = Need::nothing;
  GapReason failure = GapReason::none;  // at `next`
};

// The rules of Intel PT control flow: which instructions ran, given a start and a packet.
// Each walk depends only on its arguments and the code, which is what lets the Memo keep it.
// A walk is a start() and then one or more legs, each of which returns the walk so far.
class Walker {
 public:
  Walker(const pt::TraceConfig& config, HopTable& hops, CodeGraph& graph)
      : config_(config), hops_(hops), graph_(graph) {}

  void set_code(CodeCache& user, CodeCache& kernel) {
    code_ = {&user, &kernel};
    walk_.node = no_node;
  }
  CodeCache& code_of(Address address) const { return *code_[address >> 63]; }

  // Spares a walk from `address` the search for its block.
  void note_node(Address address, NodeId node) {
    walk_.next = address;
    walk_.node = node;
  }
  // `open_calls` are those that it may return from, the oldest first. They must stay as they are.
  Walker& start(Address from, std::span<const NodeId> open_calls = {});

  // Conditional branches and compressed returns. It can stop before it has used them all.
  const Walk& by_outcomes(pt::Outcomes outcomes) { return expect(outcomes).use_outcomes(); }
  // The same, but after `least` of them it ends at the block that ranks first. Walks along one path
  // then soon end at the same blocks, wherever they began, and the memo needs fewer steps for it.
  const Walk& to_landmark(pt::Outcomes outcomes, unsigned least);
  // The same for a long walk, in two parts, between which use_outcomes_in_turn() can do the work.
  Walker& expect(pt::Outcomes outcomes);
  const Walk& use_outcomes();
  // Each walker waits for memory at each branch; side by side, they wait together.
  static void use_outcomes_in_turn(std::span<Walker*> walkers);

  // To the next indirect or far branch, or return, which goes to `target`.
  const Walk& by_tip(Address target);
  // To the instruction that turns tracing off. `target` can be no_address.
  const Walk& by_disable(Address target);
  // Up to `address`, which does not run.
  const Walk& to_address(Address address);
  const Walk& by_count(std::uint64_t instructions);
  // Through the next PTWRITE.
  const Walk& through_ptwrite();
  // Through the next write to CR3, if that comes before a branch that needs a packet.
  const Walk& through_cr3_write();

 private:
  NodeId next_node();
  template <typename Predicate>
  NodeId run_until(Predicate stops_at);
  NodeId run_to_decision();
  void use_outcome();
  bool use_outcome_elsewhere(bool taken);
  void go(Exit exit);
  void go_to(Exit exit, Address target);
  void update_next();
  void leave(NodeId node, bool taken, bool runs_on);
  void track_calls(NodeId left);
  void take(NodeId node, bool taken, bool runs_on = true);
  void take_to(NodeId node, Address target, bool runs_on = true);
  void return_to(NodeId call);
  void take_part(NodeId node, std::uint32_t instructions);
  const Walk& fail(GapReason reason);
  const Walk& mismatch(NodeId node);
  bool is_filtered_out(Address address) const;

  const pt::TraceConfig& config_;
  HopTable& hops_;
  CodeGraph& graph_;
  std::array<CodeCache*, 2> code_ = {};
  Walk walk_;
  Walk shortest_walk_;  // that to_landmark() may go back to
  std::span<const NodeId> open_calls_;
  std::uint64_t outcomes_ = 0;  // from bit 63 down
  unsigned outcomes_left_ = 0;
};

}  // namespace hwtrace::flow
