#pragma once

#include "flow/follower.h"
#include "flow/hot_loop.h"

namespace hwtrace::flow {

// A Follower's state while it goes from step to step, in a form that can live in registers.
// If a return comes next, it has already left the stack, and is in `from`.
struct Lane {
  std::size_t due() const { return token->outcomes_before - outcome; }
  std::uint64_t outcomes(std::size_t count) const {
    return StepKey::marked(batch->word_at(outcome), count);
  }

  // The key of the next step, with a few outcomes at most. Nothing in it branches. Closed by the
  // end of a batch it is that of a run; by any other packet but an IP, that of no step.
  StepKey key() const {
    const std::int64_t spare = static_cast<std::int64_t>(due()) - (StepKey::few + 1);
    const std::int64_t closes = spare >> 63;
    return StepKey::closed(from, place, outcomes(StepKey::few + ((spare + 1) & closes)),
                           static_cast<unsigned>(token->kind) & closes, token->value & closes);
  }

  // Tells whether a step is the one for `wanted`, with the stack as it is.
  auto test_for(const StepKey& wanted) const {
    return [wanted, last_calls = returns->last_two(depth)](const Step& step) {
      return step.fits(wanted, last_calls);
    };
  }

  // A return with no call on the stack leaves a depth of -1, and no call in `from`.
  void change_stack(const Step& step, const Memo& memo) {
    const std::ptrdiff_t changed = depth + step.depth_change;
    if (static_cast<std::size_t>(changed) < ReturnStack::crowded) [[likely]] {
      store(returns->above(depth - step.guard_count), step.calls);
      depth = changed;
      return;
    }
    returns->size = depth;
    memo.change_stack(step, *returns);
    depth = step.need == Need::return_address ? changed : returns->size;
  }

  // After the stack has changed. Nothing in it branches.
  void go_on_after(const Step& step) {
    outcome += step.outcomes_used;
    token += step.packets_used;
    from = step.next | (*returns->above(depth) & step.return_mask);
    place = place_of(code, step.need);
  }

  const pt::Batch* batch = nullptr;
  const pt::Token* token = nullptr;
  std::size_t outcome = 0;
  Address from = no_address;
  Place place = 0;
  Place code = 0;  // the place with no need
  ReturnStack* returns = nullptr;
  std::ptrdiff_t depth = 0;
  std::size_t last = 0;  // the number of the step before; 0 if it has taken none
};

}  // namespace hwtrace::flow
