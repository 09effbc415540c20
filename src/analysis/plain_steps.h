#pragma once

#include "analysis/stack.h"

namespace hwtrace::analysis {

inline unsigned plain_ways_of(const Transfer& transfer) {
  if (transfer.from == nullptr || transfer.binds) return 0;
  const unsigned ways = transfer.from->ways_out;
  if (transfer.stub == nullptr) return ways;
  // A stub would give its own name to nameless code.
  return (ways & ~(by_call | by_jump)) | ((ways & by_call) != 0 ? by_call_to_name : 0) |
         ((ways & by_jump) != 0 ? by_jump_to_name : 0);
}

// Returns false, and changes nothing, if there is more to it than `way` tells.
template <typename Listener>
bool arrive_plainly(Stack& stack, unsigned way, const Site& to, Listener& listener) {
  if ((way & by_return) != 0) {
    const Frame& top = stack.frames.back();
    if (top.return_address != to.start || top.stack_load != StackLoad::none || top.interrupts)
      return false;
    stack.pop(Ending::returned, listener);
    stack.frames.back().body = to.function;
  } else if ((way & (by_call | by_call_to_name)) != 0) {
    if (stack.frames.size() == Stack::max_depth) return false;
    const Site* from = stack.transfer.from;
    stack.push(*to.function, to, from, from->end, 0, listener);
  } else {
    if (way == 0) return false;
    const Frame& top = stack.frames.back();
    if (top.stack_load != StackLoad::none || top.binding != nullptr || stack.runs(*to.function))
      return false;
    stack.replace_top(*to.function, to, stack.transfer.from, tail_call, listener);
  }
  return true;
}

// Nearly all steps are a call or tail call of a function, perhaps through a stub, or a return to
// where it was called. Takes those at the start of `steps` as StackTracker would, and returns their
// number.
template <typename Listener>
std::size_t take_plain_steps(Stack& stack, std::span<const Step> steps, Listener& listener) {
  unsigned ways = plain_ways_of(stack.transfer);
  const Step* step = steps.data();
  for (const Step* end = step + steps.size(); step != end; ++step) {
    const Site* exit = step->exit;
    if (exit == nullptr || exit->ways_out == 0) break;
    const unsigned way = ways & step->first->ways_in;
    if (exit->is_stub) [[unlikely]] {
      if (way != into_stub) break;
      stack.transfer.go_through(*exit);
      ways = plain_ways_of(stack.transfer);
    } else {
      if (way == into_stub || !arrive_plainly(stack, way, *step->first, listener)) break;
      stack.transfer = {exit};
      ways = exit->ways_out;
    }
    stack.advance(step->time, step->instructions);
  }
  return step - steps.data();
}

}  // namespace hwtrace::analysis
