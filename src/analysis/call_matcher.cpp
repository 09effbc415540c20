#include "analysis/call_matcher.h"

namespace hwtrace::analysis {

CallMatcher::CallMatcher(std::size_t batch_size)
    : calls_(std::make_unique_for_overwrite<WholeCall[]>(batch_size)) {}

[[gnu::noinline]] void CallMatcher::cut(std::span<const Step> steps, Level* top, WholeCall* end,
                                        std::uint64_t instructions) {
  for (const Level* level = levels_.data(); level <= top; ++level) {
    const std::span<const WholeCall> calls(level->callees,
                                           level == top ? end : level[1].first_call);
    if (calls.empty()) continue;
    const std::size_t first = calls[0].step;
    const Forest forest{.calls = calls,
                        .steps_left = first,
                        .steps = level->step - first,
                        .start = steps[first - 1].time,
                        .end = steps[level->step - 1].time,
                        .instructions = level->instructions - calls[0].instructions_before};
    if ((instructions | (forest.end - forest.start)) >> 32 == 0) forests_.push_back(forest);
  }
  levels_[0].callees = end;
}

void CallMatcher::scan(std::span<const Step> steps) {
  if (scanned_ == 0) {
    forests_.clear();
    top_ = levels_.data();
    top_->callees = next_call_ = calls_.get();
    instructions_ = 0;
    transfer_ = {};
  }
  Level* top = top_;
  WholeCall* next = next_call_;
  std::uint64_t instructions = instructions_;
  unsigned ways = transfer_.plain_ways();
  for (std::size_t index = scanned_; index != steps.size(); ++index) {
    const Step& step = steps[index];
    const auto now = [&] { return static_cast<std::uint32_t>((&step)[-1].time); };
    const auto enter = [&](std::uint8_t flags) {
      top->body = next->function = step.first->function;
      next->caller = transfer_.from;
      next->start = now();
      next->instructions_before = static_cast<std::uint32_t>(instructions);
      next->flags = flags;
      next->step = static_cast<std::uint32_t>(index);
      top->callees = ++next;
    };
    const auto leave = [&](Ending ending) {
      WholeCall& call = top->callees[-1];
      call.depth = static_cast<std::uint16_t>(top - levels_.data());
      call.ending = ending;
      call.duration = now() - call.start;
      call.instructions = static_cast<std::uint32_t>(instructions) - call.instructions_before;
    };

    const unsigned way = step.first != nullptr ? ways & step.first->ways_in : 0;
    if ((way & by_return) != 0 && top->return_address == step.first->start) {
      leave(Ending::returned);
      --top;
      top->body = step.first->function;
      top->step = static_cast<std::uint32_t>(index);
      top->instructions = static_cast<std::uint32_t>(instructions);
    } else if ((way & by_any_call) != 0 && top != &levels_.back()) {
      ++top;
      top->return_address = transfer_.from->end;
      top->first_call = next;
      enter(0);
    } else if (way == into_stub && step.exit == step.first && step.exit->ways_out != 0) {
      transfer_.go_through(*step.exit);
      ways = transfer_.plain_ways();
      instructions += step.instructions;
      continue;
    } else if ((way & by_any_jump) != 0 && top != levels_.data() &&
               step.first->function != top->body &&
               step.first->function != top->callees[-1].function) {
      leave(Ending::replaced);
      enter(tail_call);
    } else {
      if (next != levels_[0].callees) cut(steps, top, next, instructions);
      top = levels_.data();
      instructions = 0;
    }
    instructions += step.instructions;
    const bool goes_on = step.exit != nullptr && !step.exit->is_stub;
    transfer_ = {goes_on ? step.exit : nullptr};
    ways = goes_on ? step.exit->ways_out : 0;
  }
  scanned_ = steps.size();
  top_ = top;
  next_call_ = next;
  instructions_ = instructions;
}

std::span<const Forest> CallMatcher::finish(std::span<const Step> steps) {
  scan(steps);
  cut(steps, top_, next_call_, instructions_);
  for (Forest& forest : forests_) forest.steps_left = steps.size() - forest.steps_left;
  scanned_ = 0;
  return forests_;
}

}  // namespace hwtrace::analysis
