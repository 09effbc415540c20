#pragma once

#include "analysis/stack.h"

namespace hwtrace::analysis {

// Nearly all steps are a call of a function, perhaps through a stub, or a return to where it was
// called. Takes those at the start of `steps` as StackTracker would, and returns their number.
template <typename Listener>
std::size_t take_plain_steps(Stack& stack, std::span<const Step> steps, Listener& listener) {
  Transfer transfer = stack.transfer;
  const Step* step = steps.data();
  for (const Step* end = step + steps.size(); step != end && transfer.from != nullptr; ++step) {
    const Site* exit = step->exit;
    if (exit == nullptr || !exit->has_plain_exit) break;
    const Site& from = *transfer.from;
    const Site& to = *step->first;
    if (to.is_stub) {
      if (!exit->is_stub) break;
    } else if (from.exit == Exit::call) {
      const bool may_rename = !to.is_named && (transfer.stub != nullptr || !from.import.empty());
      if (!to.at_entry || to.saves_context || may_rename || transfer.binds ||
          from.scheduler != Scheduler::neither || stack.frames.size() == Stack::max_depth) {
        break;
      }
      stack.push(*to.function, to, &from, from.end, 0, listener);
      transfer = {};
    } else {
      const Frame& top = stack.frames.back();
      if (from.exit != Exit::ret || top.return_address != to.start ||
          top.stack_load != StackLoad::none || top.interrupts) {
        break;
      }
      stack.pop(Ending::returned, listener);
      stack.frames.back().body = to.function;
      transfer = {};
    }
    stack.advance(step->time, step->instructions);
    transfer.go_through(*exit);
  }
  stack.transfer = transfer;
  return step - steps.data();
}

}  // namespace hwtrace::analysis
