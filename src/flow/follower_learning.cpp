// How the Follower makes the steps that the memo lacks.

#include <algorithm>

#include "flow/follower.h"

namespace hwtrace::flow {
namespace {

using pt::PacketKind;

// Wide runs go faster through a loop that repeats itself, but make ever new keys in one that does
// not, so each place gives them up as its steps pile up.
constexpr unsigned most_variety = 256;
// For a key much wider than the walk that it stands for.
constexpr unsigned waste_charge = 16;

// Of the steps with one key. For other calls on the stack, one more stops before the return.
constexpr unsigned most_guarded_steps = 4;

// Fewer make fewer distinct steps, but shorter ones.
constexpr unsigned least_run_outcomes = 12;

bool ends_in_loop(const Walk& walk) { return std::ranges::count(walk.hops, walk.hops.back()) > 1; }

}  // namespace

// The open calls that a new step may return from.
std::span<const NodeId> Follower::calls_for(const StepKey& key) {
  const bool guards = !defers_calls_ && memo_.count_with(key) < most_guarded_steps;
  return returns_.last(key.begins_with_return() + (guards ? Step::most_guards : 0));
}

// Null if the packets make no sense here; the rules then say what is wrong.
const Walk* Follower::walk_for(const StepKey& key) {
  if (key.place() != place() || need_ == Need::deferred_tip) return nullptr;
  const bool closed = key.is_closed();
  const unsigned count = key.outcome_count();
  const pt::Outcomes outcomes = cursor_.batch->outcomes_at(cursor_.outcome, count);
  const pt::Token& packet = *cursor_.token;
  if (closed && packet.value == no_address && packet.kind != PacketKind::tip_pgd) return nullptr;
  if (closed && packet.kind == PacketKind::tip_pge) {
    if (ip_ != no_address || count != 0) return nullptr;
    // This step serves every process, so it must name no block.
    walker_.note_node(packet.value, no_node);
    return &walker_.start(packet.value).by_outcomes(outcomes);
  }
  if (ip_ == no_address) return nullptr;
  Walker& walker = walker_.start(ip_, calls_for(key));
  if (!closed && count == StepKey::few) return &walker.to_landmark(outcomes, least_run_outcomes);
  const Walk& run = walker.by_outcomes(outcomes);
  if (!closed || run.need != Need::nothing || run.failure != GapReason::none) return &run;
  return packet.kind == PacketKind::tip ? &walker_.by_tip(packet.value)
                                        : &walker_.by_disable(packet.value);
}

bool Follower::can_keep(const StepKey& key, const Walk& walk) const {
  if (walk.failure != GapReason::none || walk.hops.size() > Memo::max_step_hops ||
      hops_.size() > Memo::max_hops)
    return false;
  // A return that lacks its call makes a gap or, while calls are deferred, ends that.
  if (key.begins_with_return() ? walk.returns == 0
                               : defers_calls_ && walk.need == Need::return_address)
    return false;
  // An error can follow while a TIP is awaited, and only a step with hops tells which to cut.
  if (walk.hops.empty()) return walk.need != Need::deferred_tip;
  // Code may yet appear at a target that has none, and the hop must then name its module.
  return walk.node != no_node || hops_.target_mapping(walk.hops.back()) != nullptr ||
         walk.need == Need::enable || (ip_ ^ walk.next) >> 63 != 0;
}

Step& Follower::keep(const StepKey& key, const Walk& walk) {
  if (output_ == Output::counts) return memo_.add_for_counting(key, walk);
  std::array<Memo::Item, Memo::max_step_hops> items;
  std::array<Moment, Memo::max_step_hops> moments;
  const std::size_t count = list_items(walk.hops, items.data(), moments.data());
  if (!keeps_moments_) return memo_.add(key, walk, std::span(items).first(count), nullptr);
  // A hop comes from the first outcome or TIP that is used at its end or later.
  Moment moment = 0;
  for (std::size_t item = 0, hop = 0; item < count; moments[item++] = moment) {
    for (; hop < moments[item]; ++hop)
      moment += needs_packet(hops_[walk.hops[hop]].block->kind) ? 1 : 0;
  }
  return memo_.add(key, walk, std::span(items).first(count), moments.data());
}

bool Follower::may_widen(NodeId node) const {
  return node != no_node && graph_.extent(node).variety < most_variety;
}

void Follower::charge_wide_run(const Walk& walk) {
  const NodeId node = walker_.code_of(ip_).node_at(ip_);
  if (may_widen(node))
    graph_.extent(node).variety += walk.outcomes_used * 2 < pt::max_outcomes ? waste_charge : 1;
  if (!may_widen(node)) memo_.index().steps[last_step_].widens = false;
}

// It stays out of the flattened loops, whose code it would multiply.
[[gnu::noinline]] bool Follower::learn(const StepKey& key) {
  const Walk* walk = walk_for(key);
  if (walk == nullptr || !can_keep(key, *walk)) return false;
  if (key.outcome_count() > StepKey::few) charge_wide_run(*walk);
  Step& step = keep(key, *walk);
  step.guards = returns_.last_two(returns_.size - key.begins_with_return());
  step.goes_straight =
      walk->need == Need::enable ||
      (walk->need == Need::nothing && ip_ != no_address && (ip_ ^ walk->next) >> 63 == 0);
  step.widens =
      !key.is_closed() && step.goes_straight && ends_in_loop(*walk) && may_widen(walk->node);
  return true;
}

}  // namespace hwtrace::flow
