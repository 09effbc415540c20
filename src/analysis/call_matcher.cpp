#include "analysis/call_matcher.h"

namespace hwtrace::analysis {

CallMatcher::CallMatcher(Step* batch, std::size_t batch_size, std::vector<Aside>& asides)
    : batch_(batch),
      asides_(asides),
      calls_(std::make_unique_for_overwrite<WholeCall[]>(batch_size)) {
  begin_batch();
}

void CallMatcher::begin_batch() {
  cursor_ = {batch_, levels_.data(), calls_.get()};
  levels_[0].callees = calls_.get();
}

void CallMatcher::end_batch() {
  cut(cursor_.top, cursor_.next_call);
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

inline void CallMatcher::Cursor::begin_level(const Site* to) {
  top->body = to != nullptr ? to->function : nullptr;
  top->callees = next_call;
  top->entry = kept;
  top->entry_number = step_number;
}

inline void CallMatcher::Cursor::leave(Ending ending) const {
  WholeCall& call = top->callees[-1];
  call.ending = ending;
  call.duration = static_cast<std::uint32_t>(now) - call.start;
  call.instructions = static_cast<std::uint32_t>(instructions) - call.instructions_before;
}

inline void CallMatcher::Cursor::return_to(const Site& to) {
  leave(Ending::returned);
  --top;
  top->body = to.function;
  top->step_number = step_number;
  top->instructions = static_cast<std::uint32_t>(instructions);
  top->time = now;
  kept = top->entry + 2;
}

inline void CallMatcher::enter(Cursor& at, const Site& to, std::uint8_t flags) {
  WholeCall& call = *at.next_call++;
  prefetch_later_call(&call);
  call.function = to.function;
  call.caller = transfer_.from;
  call.start = static_cast<std::uint32_t>(at.now);
  call.instructions_before = static_cast<std::uint32_t>(at.instructions);
  call.depth = static_cast<std::uint16_t>(at.top - levels_.data());
  call.flags = flags;
  at.begin_level(&to);
}

// False, with nothing changed, unless it is a plain return, call or tail call.
inline bool CallMatcher::arrive(Cursor& at, const Site& to) {
  const unsigned way = at.ways & to.ways_in;
  const auto fits_32_bits = [&] { return (at.instructions | (at.now - cut_time_)) >> 32 == 0; };
  if ((way & by_return) != 0) {
    if (at.top->return_address != to.start || !fits_32_bits()) return false;
    at.return_to(to);
  } else if ((way & by_any_call) != 0) {
    if (at.top == &levels_.back()) return false;
    ++at.top;
    at.top->return_address = transfer_.from->end;
    at.top->first_call = at.next_call;
    enter(at, to, 0);
  } else {
    const Level& top = *at.top;
    if ((way & by_any_jump) == 0 || &top == levels_.data() || to.function == top.body ||
        to.function == top.callees[-1].function || !fits_32_bits()) {
      return false;
    }
    if (at.next_call != top.callees) add_forest(top, at.next_call);
    at.leave(Ending::replaced);
    enter(at, to, tail_call);
  }
  return true;
}

// A forest does not tell a stub's time from its caller's. That matters only for a wait for the
// recorder, which lies in the first time that passes after a cut.
inline bool CallMatcher::passes_stub(const Cursor& at, const Step& step) const {
  const auto has_time_passed = [&] {
    return at.next_call != levels_[0].callees &&
           at.next_call[-1].start != static_cast<std::uint32_t>(cut_time_);
  };
  return (at.ways & step.first->ways_in) == into_stub && step.exit == step.first &&
         step.exit->ways_out != 0 && (step.time == at.now || has_time_passed());
}

inline void CallMatcher::depart(Cursor& at, const Site* exit) {
  transfer_ = {exit};
  at.ways = exit != nullptr && !exit->is_stub ? exit->ways_out : 0;
}

[[gnu::flatten]] Step* CallMatcher::fold(Step* end) {
  Cursor at = cursor_;
  for (const Step* step = at.kept; step != end; ++step) {
    const Site* to = step->first;
    if (to != nullptr && arrive(at, *to)) [[likely]] {
      depart(at, step->exit);
    } else if (to != nullptr && passes_stub(at, *step)) {
      transfer_.go_through(*to);
      at.ways = transfer_.plain_ways();
    } else {
      if (at.next_call != levels_[0].callees) cut(at.top, at.next_call);
      at.top = levels_.data();
      at.begin_level(to);
      at.instructions = 0;
      cut_time_ = step->time;
      depart(at, step->exit);
    }
    at.now = step->time;
    at.instructions += step->instructions;
    ++at.step_number;
    *at.kept++ = *step;
  }
  cursor_ = at;
  return at.kept;
}

}  // namespace hwtrace::analysis
