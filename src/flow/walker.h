#pragma once

#include <array>
#include <vector>

#include "flow/code_cache.h"
#include "pt/config.h"
#include "pt/lexer.h"

namespace hwtrace::flow {

// What the flow waits for after a walk.
enum class Need : std::uint8_t {
  nothing,
  enable,          // tracing is off
  return_address,  // the next outcome is a compressed return to a call made before the walk
  deferred_tip,    // the next outcomes come after an indirect branch, whose TIP follows them
};

// What one piece of trace says about the code: the hops that ran, and where that leaves the flow.
struct Walk {
  std::vector<HopId> hops;
  std::vector<Address> calls;  // return addresses to push

  bool pops = false;  // it returns from a call made before it
  unsigned outcomes_used = 0;
  Address next = no_address;
  Need need = Need::nothing;
  GapReason failure = GapReason::none;  // at `next`
};

// The rules of Intel PT control flow: which instructions ran, given a start and a packet.
// Each walk depends only on its arguments and the code, which is what lets the Memo keep it.
// A walk is a start() and then one or more legs, each of which returns the walk so far.
class Walker {
 public:
  Walker(const pt::TraceConfig& config, HopTable& hops) : config_(config), hops_(hops) {}

  void set_code(CodeCache& user, CodeCache& kernel) { code_ = {&user, &kernel}; }
  CodeCache& code_of(Address address) const { return *code_[address >> 63]; }

  // With `return_address`, the walk begins as if it had made the call that returns there.
  // `way_in` is the hop that led to `from`, if known; it saves a lookup.
  Walker& start(Address from, HopId way_in = no_hop, Address return_address = no_address);

  // Conditional branches and compressed returns. It can stop before it has used them all.
  const Walk& by_outcomes(pt::Outcomes outcomes);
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
  PtBlock* next_block();
  template <typename Predicate>
  PtBlock* run_until(Predicate stops_at);
  PtBlock* run_to_decision();
  unsigned follow_onward(pt::Outcomes outcomes, unsigned left);
  void take_conditional(PtBlock& block, bool taken);
  void link_from(PtHop* hop);
  void push(PtHop* hop);
  void take(PtBlock& block, bool taken);
  void take_to(PtBlock& block, Address target);
  const Walk& fail(GapReason reason);
  const Walk& mismatch(PtBlock& block);
  bool is_filtered_out(Address address) const;

  const pt::TraceConfig& config_;
  HopTable& hops_;
  std::array<CodeCache*, 2> code_ = {};
  Walk walk_;
  PtHop* link_ = nullptr;  // the last hop, if it can keep a pointer to the next block
};

}  // namespace hwtrace::flow
