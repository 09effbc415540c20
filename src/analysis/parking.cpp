#include "analysis/parking.h"

#include <algorithm>
#include <utility>

namespace hwtrace::analysis {
namespace {

using Candidate = ParkedStacks::Candidate;

constexpr std::size_t most_parked = 1 << 16;
constexpr std::size_t most_candidates = 256;
constexpr std::size_t frames_in_shape = 64;
constexpr std::size_t branches_looked_ahead = 2048;
// Other threads' branches count for less, but they count: this one may never run again.
constexpr std::size_t own_branch_weight = 16;

// Keeps those whose frame `level` below the top returns to `target`. Failing any, it keeps those
// that do not know, since they are not that deep.
void keep_returning_to(std::vector<Candidate>& candidates, std::size_t level, Address target) {
  const auto return_address = [&](const Candidate& each) {
    const std::vector<Frame>& frames = each.stack->frames;
    return level < frames.size() ? frames.rbegin()[level].return_address : no_address;
  };
  const Address kept =
      std::ranges::contains(candidates, target, return_address) ? target : no_address;
  std::erase_if(candidates, [&](const Candidate& each) { return return_address(each) != kept; });
}

// After these, returns no longer pair with the calls before them.
bool upsets_pairing(const Event& event) {
  return event.kind == EventKind::gap || event.kind == EventKind::async_branch ||
         (event.kind == EventKind::enabled && !event.resumed);
}

}  // namespace

ParkedStacks::Ticket ParkedStacks::park(std::unique_ptr<Stack> stack) {
  if (stacks_.size() == most_parked) drop_oldest(most_parked / 2);
  const std::span<const Frame> frames = stack->frames;
  std::uint64_t shape = frames.size();
  for (const Frame& frame : frames.last(std::min(frames_in_shape, frames.size()))) {
    shape = (shape ^ frame.return_address) * 0x9e37'79b9'7f4a'7c15;
  }
  const flow::Context& context = *stack->thread->context;
  const Ticket ticket{context.machine, context.pid, frames.back().return_address, shape,
                      ++parkings_};
  stack->waited_when_parked = stack->thread->waited;
  stacks_.emplace(ticket, std::move(stack));
  return ticket;
}

std::unique_ptr<Stack> ParkedStacks::take(const Ticket& ticket) {
  auto node = stacks_.extract(ticket);
  return node ? std::move(node.mapped()) : nullptr;
}

std::vector<Candidate> ParkedStacks::returning_to(const flow::Context& context,
                                                  Address target) const {
  std::vector<Candidate> found;
  auto entry = stacks_.lower_bound({context.machine, context.pid, target, 0, 0});
  while (entry != stacks_.end() && found.size() < most_candidates) {
    Ticket ticket = entry->first;
    if (ticket.machine != context.machine || ticket.pid != context.pid ||
        ticket.return_address != target)
      break;
    found.push_back({entry->second.get(), ticket});
    ticket.order = parkings_;
    entry = stacks_.upper_bound(ticket);
  }
  std::ranges::sort(found, {}, [](const Candidate& each) { return each.ticket->order; });
  return found;
}

void ParkedStacks::drop_oldest(std::size_t kept) {
  std::map<std::uint64_t, Ticket> by_order;
  for (const auto& [ticket, stack] : stacks_) by_order[ticket.order] = ticket;
  for (auto oldest = by_order.begin(); stacks_.size() > kept; ++oldest)
    take(oldest->second)->clear();
}

void ParkedStacks::keep_sites(SiteKeeper& keeper) {
  for (auto& [ticket, stack] : stacks_) stack->keep_sites(keeper);
}

bool narrow_down(std::vector<Candidate>& candidates, Steps ahead,
                 const IsSameThread& is_same_thread) {
  bool same_thread = true;
  bool is_returning = false;
  bool is_redirected = false;
  std::size_t open_calls = 0;
  std::size_t level = 0;
  std::size_t branches = 0;
  for (const Step& step : ahead.steps) {
    if (candidates.empty() || branches >= branches_looked_ahead * own_branch_weight) return true;
    const std::size_t weight = same_thread ? own_branch_weight : 1;
    if (const auto* event = ahead.aside_of<Event>(step);
        event != nullptr && same_thread && upsets_pairing(*event))
      return true;
    if (const auto* change = ahead.aside_of<ContextChange>(step))
      same_thread = is_same_thread(*change->context);
    if (const auto* forest = ahead.aside_of<Forest>(step)) {
      branches += forest->steps * weight;
      open_calls -= same_thread ? 1 : 0;
    }
    if (step.first == nullptr) continue;
    if (step.exit != nullptr) branches += weight;
    if (!same_thread) continue;
    // A coroutine's last return goes to the entry of the code that ends it.
    if (is_returning && step.first->at_entry) return true;
    if (std::exchange(is_returning, false))
      keep_returning_to(candidates, ++level, step.first->start);
    if (step.exit == nullptr) continue;
    if (step.exit->stack_load != StackLoad::none || step.exit->exit == Exit::system_return)
      return true;
    if (step.exit->exit == Exit::call) ++open_calls;
    is_redirected |= step.exit->redirects_return;
    if (step.exit->exit != Exit::ret || std::exchange(is_redirected, false)) continue;
    is_returning = open_calls == 0;
    open_calls -= is_returning ? 0 : 1;
  }
  return candidates.empty();
}

}  // namespace hwtrace::analysis
