#include "analysis/parking.h"

#include <algorithm>
#include <utility>

namespace hwtrace::analysis {
namespace {

constexpr std::size_t most_parked = 1 << 16;
constexpr std::size_t most_candidates = 256;
constexpr std::size_t frames_in_shape = 64;
constexpr std::size_t branches_looked_ahead = 2048;

// Keeps those whose frame `returns` below the top returns to `target`, if any does.
bool keep_returning_to(std::vector<Candidate>& candidates, std::size_t returns, Address target) {
  const auto differs = [&](const Candidate& each) {
    return returns >= each.depth ||
           each.stack->frames[each.depth - 1 - returns].return_address != target;
  };
  if (std::ranges::all_of(candidates, differs)) return false;
  std::erase_if(candidates, differs);
  return true;
}

}  // namespace

ParkedStacks::Key ParkedStacks::key_of(const Stack& stack) {
  std::uint64_t shape = stack.frames.size();
  for (const Frame& frame :
       std::span(stack.frames).last(std::min(frames_in_shape, stack.frames.size()))) {
    shape = (shape ^ frame.return_address) * 0x9e37'79b9'7f4a'7c15;
  }
  const flow::Context& context = *stack.thread->context;
  return {context.machine, context.pid, stack.frames.back().return_address, shape, 0};
}

void ParkedStacks::park(std::unique_ptr<Stack> stack) {
  if (stacks_.size() == most_parked) drop_oldest(most_parked / 2);
  Key key = key_of(*stack);
  key.order = ++parkings_;
  stack->waited_when_parked = stack->thread->waited;
  stacks_.emplace(key, std::move(stack));
}

std::unique_ptr<Stack> ParkedStacks::take(const Stack& stack) {
  return std::move(stacks_.extract(stacks_.lower_bound(key_of(stack))).mapped());
}

std::vector<Stack*> ParkedStacks::returning_to(const flow::Context& context, Address target) const {
  std::map<std::uint64_t, Stack*> by_order;
  auto entry = stacks_.lower_bound({context.machine, context.pid, target, 0, 0});
  while (entry != stacks_.end() && by_order.size() < most_candidates) {
    Key key = entry->first;
    if (key.machine != context.machine || key.pid != context.pid || key.return_address != target)
      break;
    by_order[std::exchange(key.order, parkings_)] = entry->second.get();
    entry = stacks_.upper_bound(key);
  }
  std::vector<Stack*> found;
  found.reserve(by_order.size());
  for (const auto& [order, stack] : by_order) found.push_back(stack);
  return found;
}

void ParkedStacks::drop_oldest(std::size_t kept) {
  std::map<std::uint64_t, Key> by_order;
  for (const auto& [key, stack] : stacks_) by_order[key.order] = key;
  for (auto oldest = by_order.begin(); stacks_.size() > kept; ++oldest) {
    stacks_.extract(oldest->second).mapped()->clear();
  }
}

bool narrow_down(std::vector<Candidate>& candidates, Steps ahead,
                 const std::function<bool(const flow::Context&)>& is_same_thread) {
  bool same_thread = true;
  bool is_returning = false;
  std::size_t open_calls = 0;
  std::size_t returns = 0;
  std::size_t branches = 0;
  for (const Step& step : ahead.steps) {
    if (candidates.size() == 1 || branches == branches_looked_ahead) return true;
    if (step.first == nullptr) {
      const Aside& aside = ahead.asides[step.instructions];
      const auto* event = std::get_if<Event>(&aside);
      if (same_thread && event != nullptr && event->kind == EventKind::gap) return true;
      if (const auto* change = std::get_if<ContextChange>(&aside))
        same_thread = is_same_thread(*change->context);
      continue;
    }
    branches += step.exit != nullptr ? 1 : 0;
    if (!same_thread) continue;
    if (std::exchange(is_returning, false) &&
        !keep_returning_to(candidates, returns++, step.first->start)) {
      return true;
    }
    if (step.exit == nullptr) continue;
    if (step.exit->stack_load == StackLoad::from_memory) return true;
    if (step.exit->exit == Exit::call) ++open_calls;
    if (step.exit->exit != Exit::ret) continue;
    is_returning = open_calls == 0;
    open_calls -= is_returning ? 0 : 1;
  }
  return candidates.size() == 1;
}

}  // namespace hwtrace::analysis
