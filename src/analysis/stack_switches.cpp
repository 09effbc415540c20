#include <algorithm>
#include <utility>

#include "analysis/stack_tracker.h"

namespace hwtrace::analysis {
namespace {

// How far time stamps can put one thread's steps after another's that really came later.
constexpr Nanoseconds stamp_slack = 100'000;
constexpr std::size_t most_steps_overtaken = 1 << 15;

}  // namespace

// The top frame has loaded a stack pointer, and now leaves: for another coroutine, for a frame
// further down, or, after alloca, just for its caller.
bool StackTracker::follow_stack_load(const Site& to) {
  Stack& own = stack();
  const Frame& top = own.frames.back();
  const Choice choice = resume_parked(to, top.return_address == to.start);
  if (choice == Choice::undecided || choice == Choice::resumed) return choice == Choice::resumed;
  const bool is_switch = top.stack_load == StackLoad::from_memory;
  if (choice == Choice::none && !to.at_entry) {
    if (top.return_address == to.start) return return_past_frames(to);
    if (unwind_to_site(to, false) || (!is_switch && return_past_frames(to)) ||
        unwind_to_site(to, true))
      return true;
  }
  if (top.interrupts && !is_switch) {
    follow_tail_call(to);
  } else if (!to.at_entry && is_below_root(to)) {
    own.unwind_to(0);
    own.push_root(*to.function, to, true);
  } else {
    start_coroutine(to);
  }
  return true;
}

// Whether a jump that fits no frame goes to one from before the trace began.
bool StackTracker::is_below_root(const Site& to) {
  const Stack& own = stack();
  const Frame& top = own.frames.back();
  if (own.frames.size() == 1 && own.transfer.from->exit == Exit::ret &&
      top.stack_load == StackLoad::from_register) {
    return true;
  }
  const auto jumps_long = [](const Call& call) { return call.function->name.contains("longjmp"); };
  const auto pads = to.mapping->module->landing_pads();
  return std::ranges::count(pads, to.mapping->module_address(to.start), &image::LandingPad::pad) !=
             0 ||
         std::ranges::any_of(std::span(own.calls).subspan(own.frames[0].call), jumps_long);
}

bool StackTracker::is_running_thread(const flow::Context& context) const {
  return &context == runner_->thread.context ||
         thread_key(context) == thread_key(*runner_->thread.context);
}

// With `may_be_own`, the top frame of the running stack returns to `to` as well.
StackTracker::Choice StackTracker::resume_parked(const Site& to, bool may_be_own) {
  auto candidates = parked_.returning_to(*runner_->thread.context, to.start);
  if (candidates.empty()) return Choice::none;
  if (may_be_own) candidates.push_back({&stack()});
  const bool has_seen_enough = narrow_down(
      candidates, ahead_, [&](const auto& context) { return is_running_thread(context); });
  if (!has_seen_enough && can_wait_) return Choice::undecided;
  if (candidates.empty()) return Choice::contradicted;
  const auto ticket = candidates[0].ticket;
  if (!ticket) return Choice::none;

  if (candidates.size() > 1 && candidates[1].ticket) {
    ++guesses_;
    for (const auto& candidate : candidates) candidate.stack->common_flags |= uncertain;
  }
  switch_stack(parked_.take(*ticket));
  stack().pop(Ending::returned);
  return Choice::resumed;
}

void StackTracker::start_coroutine(const Site& to) {
  switch_stack(std::make_unique<Stack>(world_, runner_->thread, 0));
  stack().push_root(*to.function, to, false);
}

void StackTracker::switch_stack(std::unique_ptr<Stack> next) {
  ++switches_;
  next->wake(runner_->thread, stack().progress.now);
  next->program = stack().program;
  std::unique_ptr<Stack> left = std::exchange(runner_->stack, std::move(next));
  const Site* from = std::exchange(left->transfer, {}).from;
  if (from->scheduler == Scheduler::leaves) {
    left->unwind_to(0);
    left->clear();
    left->waited_when_parked = runner_->thread.waited;
    runner_->scheduler = std::move(left);
  } else {
    runner_->last_parked = parked_.park(std::move(left));
  }
}

// From here on any thread can resume the goroutine, however long this one looks for other work.
void StackTracker::enter_scheduler(const Site& to) {
  if (!runner_->scheduler) runner_->scheduler = std::make_unique<Stack>(world_, runner_->thread, 0);
  switch_stack(std::move(runner_->scheduler));
  stack().push_root(*to.function, to, false);
}

bool StackTracker::leave_scheduler(const Site& to) {
  if (to.at_entry) {
    start_coroutine(to);
    return true;
  }
  // Growing a stack and recovering from a panic go straight back, without choosing a goroutine.
  if (auto same = stack().frames.size() <= 2 ? parked_.take(runner_->last_parked) : nullptr) {
    switch_stack(std::move(same));
    if (!return_past_frames(to) && !unwind_to_site(to, true)) lose_stack(to);
    return true;
  }
  for (;;) {
    const Choice choice = resume_parked(to, false);
    if (choice == Choice::undecided || choice == Choice::resumed) return choice == Choice::resumed;
    const Choice overtaking = let_others_yield();
    if (overtaking == Choice::undecided && can_wait_) return false;
    if (overtaking != Choice::resumed) break;
  }
  start_coroutine(to);
  return true;
}

// Time stamps are coarse, so the thread that parks a goroutine can come after the one that resumes
// it. This runs the next such thread up to its scheduler, out of turn.
StackTracker::Choice StackTracker::let_others_yield() {
  if (is_overtaking_) return Choice::none;
  struct Lane {
    std::vector<Step*> steps;
    const Site* exit = nullptr;
  };
  std::map<ThreadKey, Lane> lanes;
  Lane* lane = nullptr;
  std::size_t branches = 0;
  const flow::Context* context = nullptr;
  for (Step& step : ahead_.steps) {
    if (const auto* change = ahead_.aside_of<ContextChange>(step)) {
      context = change->context;
      const bool is_sibling =
          context->pid == runner_->thread.context->pid && !is_running_thread(*context);
      lane = is_sibling ? &lanes[thread_key(*context)] : nullptr;
      continue;
    }
    const Forest* forest = ahead_.aside_of<Forest>(step);
    if (forest != nullptr || step.exit != nullptr) {
      branches += forest != nullptr ? forest->steps : 1;
      const Nanoseconds time = forest != nullptr ? forest->end : step.time;
      if (branches >= most_steps_overtaken || time > stack().progress.now + stamp_slack)
        return Choice::none;
    }
    if (lane == nullptr || (lane->exit != nullptr && lane->exit->scheduler == Scheduler::leaves))
      continue;
    lane->steps.push_back(&step);
    if (step.exit == nullptr) continue;
    if (lane->exit != nullptr && lane->exit->scheduler == Scheduler::enters) {
      run_out_of_turn(*context, lane->steps);
      return Choice::resumed;
    }
    lane->exit = step.exit;
  }
  return Choice::undecided;
}

void StackTracker::run_out_of_turn(const flow::Context& context, std::span<Step* const> steps) {
  Runner* const waiting = std::exchange(runner_, &runner_of(context));
  runner_->thread.context = &context;
  const Steps ahead = ahead_;
  const bool could_wait = std::exchange(can_wait_, false);
  is_overtaking_ = true;
  for (Step* step : steps) {
    run({{step, 1}, ahead.asides});
    *step = {};
  }
  is_overtaking_ = false;
  can_wait_ = could_wait;
  ahead_ = ahead;
  runner_ = waiting;
}

}  // namespace hwtrace::analysis
