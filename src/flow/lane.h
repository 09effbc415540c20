#pragma once

#include "flow/follower.h"

// Shifts by a variable count are a good part of the hot loops, and cheaper with BMI2. A resolver
// runs before ThreadSanitizer is ready, and Clang cannot clone a template.
#if defined(__x86_64__) && !defined(__clang__) && !defined(__SANITIZE_THREAD__)
#define HWTRACE_HOT_LOOP __attribute__((flatten, target_clones("default", "arch=x86-64-v3")))
#else
#define HWTRACE_HOT_LOOP __attribute__((flatten))
#endif

namespace hwtrace::flow {

// A Follower's state while it goes from step to step, in a form that can live in registers.
// If a return comes next, it has already left the stack, and `from` is where it goes.
struct Lane {
  std::size_t due() const { return token->outcomes_before - outcome; }
  std::uint64_t outcomes(std::size_t count) const {
    return StepKey::marked(batch->word_at(outcome), count);
  }

  // The key of the next step, with at most `width` outcomes. Nothing in it branches. Closed by the
  // end of a batch it is that of a run; by any other packet but an IP, that of no step.
  StepKey key(unsigned width) const {
    const std::int64_t spare = static_cast<std::int64_t>(due()) - (width + 1);
    const std::int64_t closes = spare >> 63;
    return StepKey::closed(from, place, outcomes(width + ((spare + 1) & closes)),
                           static_cast<unsigned>(token->kind) & closes, token->value & closes);
  }

  // A return with no call on the stack leaves a depth of -1, and no address to go on from.
  void change_stack(const Step& step, const Memo& memo) {
    const std::ptrdiff_t changed = depth + step.simple_depth_change;
    if (static_cast<std::size_t>(changed) < ReturnStack::crowded) [[likely]] {
      step.write_calls(returns->above(depth));
      depth = changed;
      return;
    }
    returns->size = depth;
    memo.change_stack(step, *returns);
    depth = step.need == Need::return_address ? depth - 1 : returns->size;
  }

  // After the stack has changed. Nothing in it branches.
  void go_on_after(const Step& step) {
    const auto mask = static_cast<Address>(std::int64_t{step.return_mask});
    outcome += step.outcomes_used;
    token += step.packets_used;
    from = step.next ^ ((step.next ^ *returns->above(depth)) & mask);
    place = step.next_place;
  }

  const pt::Batch* batch = nullptr;
  const pt::Token* token = nullptr;
  std::size_t outcome = 0;
  Address from = no_address;
  Place place = no_place;
  ReturnStack* returns = nullptr;
  std::ptrdiff_t depth = 0;
  std::size_t last = 0;  // the number of the step before; 0 if it has taken none
};

}  // namespace hwtrace::flow
