#include "analysis/call_matcher.h"

namespace hwtrace::analysis {

CallMatcher::CallMatcher(Step* batch, std::size_t batch_size, std::vector<Aside>& asides)
    : batch_(batch),
      asides_(asides),
      calls_(std::make_unique_for_overwrite<WholeCall[]>(batch_size)) {
  begin_batch();
}

void CallMatcher::begin_batch() {
  steps_seen_ = 0;
  folded_end_ = batch_;
  top_ = levels_.data();
  top_->callees = next_call_ = calls_.get();
  transfer_ = {};
}

void CallMatcher::end_batch() {
  cut(top_, next_call_);
  begin_batch();
}

[[gnu::noinline]] void CallMatcher::add_forest(const Level& level, const WholeCall* end) {
  const std::uint32_t at_entry =
      &level == levels_.data() ? 0 : level.callees[-1].instructions_before;
  const auto before = static_cast<std::uint32_t>(at_entry + level.entry->instructions);
  asides_.emplace_back(Forest{.calls = {level.callees, end},
                              .body = level.body,
                              .start = level.entry->time,
                              .end = level.time,
                              .instructions_before = before,
                              .instructions = level.instructions - before,
                              .steps = level.step_number - level.entry_number - 1});
  level.entry[1] = {.instructions = asides_.size() - 1};
}

[[gnu::noinline]] void CallMatcher::cut(const Level* top, const WholeCall* end) {
  for (const Level* level = levels_.data(); level <= top; ++level) {
    const WholeCall* own_end = level == top ? end : level[1].first_call;
    if (own_end != level->callees) add_forest(*level, own_end);
  }
}

// A wait for the recorder lies in the first time that passes after its aside, and a forest does not
// tell a stub's time from its caller's.
inline bool CallMatcher::hides_no_wait(const WholeCall* end) const {
  return end != levels_[0].callees && end[-1].start != static_cast<std::uint32_t>(cut_time_);
}

Step* CallMatcher::fold(Step* end) {
  Step* kept = folded_end_;
  Level* top = top_;
  WholeCall* next = next_call_;
  std::uint64_t instructions = instructions_;
  std::uint32_t number = steps_seen_;
  Nanoseconds now = kept != batch_ ? kept[-1].time : 0;
  unsigned ways = transfer_.plain_ways();

  const auto begin_level = [&](const Site* to) {
    top->body = to != nullptr ? to->function : nullptr;
    top->callees = next;
    top->entry = kept;
    top->entry_number = number;
  };
  const auto enter = [&](const Site& to, std::uint8_t flags) {
    prefetch_later_call(next);
    next->function = to.function;
    next->caller = transfer_.from;
    next->start = static_cast<std::uint32_t>(now);
    next->instructions_before = static_cast<std::uint32_t>(instructions);
    next->depth = static_cast<std::uint16_t>(top - levels_.data());
    next->flags = flags;
    ++next;
    begin_level(&to);
  };
  const auto leave = [&](Ending ending) {
    WholeCall& call = top->callees[-1];
    call.ending = ending;
    call.duration = static_cast<std::uint32_t>(now) - call.start;
    call.instructions = static_cast<std::uint32_t>(instructions) - call.instructions_before;
  };
  const auto fits_32_bits = [&] { return (instructions | (now - cut_time_)) >> 32 == 0; };

  for (const Step* step = kept; step != end; ++step, ++number) {
    const Site* to = step->first;
    const Site* exit = step->exit;
    const unsigned way = to != nullptr ? ways & to->ways_in : 0;
    const bool passes_stub = way == into_stub && exit == to && exit->ways_out != 0 &&
                             (step->time == now || hides_no_wait(next));
    if ((way & by_return) != 0 && top->return_address == to->start && fits_32_bits()) {
      leave(Ending::returned);
      --top;
      top->body = to->function;
      top->step_number = number;
      top->instructions = static_cast<std::uint32_t>(instructions);
      top->time = now;
      kept = top->entry + 2;
    } else if ((way & by_any_call) != 0 && top != &levels_.back()) {
      ++top;
      top->return_address = transfer_.from->end;
      top->first_call = next;
      enter(*to, 0);
    } else if ((way & by_any_jump) != 0 && top != levels_.data() && to->function != top->body &&
               to->function != top->callees[-1].function && fits_32_bits()) {
      if (next != top->callees) add_forest(*top, next);
      leave(Ending::replaced);
      enter(*to, tail_call);
    } else if (!passes_stub) {
      if (next != levels_[0].callees) cut(top, next);
      top = levels_.data();
      begin_level(to);
      instructions = 0;
      cut_time_ = step->time;
    }

    if (exit != nullptr && !exit->is_stub) [[likely]] {
      transfer_ = {exit};
      ways = exit->ways_out;
    } else {
      passes_stub ? transfer_.go_through(*exit) : void(transfer_ = {});
      ways = transfer_.plain_ways();
    }
    now = step->time;
    instructions += step->instructions;
    *kept++ = *step;
  }
  steps_seen_ = number;
  top_ = top;
  next_call_ = next;
  instructions_ = instructions;
  return folded_end_ = kept;
}

}  // namespace hwtrace::analysis
