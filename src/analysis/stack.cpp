#include "analysis/stack.h"

#include <algorithm>
#include <utility>

#include "analysis/code.h"

namespace hwtrace::analysis {

void StackListener::on_forest(Stack& stack, const Forest& forest) {
  stack.replay(forest, forest.calls);
}

void Stack::pass_time(Nanoseconds time) {
  // Time 0 is not a time: it comes before a stream's first stamp.
  Nanoseconds passed = progress.now == 0 ? 0 : time - progress.now;
  if (thread->owed != 0) [[unlikely]] {
    const Nanoseconds wait = std::min(std::exchange(thread->owed, 0), passed);
    world_.listener.on_absence(*this, Absence::recorder, progress.now, progress.now + wait);
    thread->waited += wait;
    passed -= wait;
  }
  progress.now = time;
  progress.elapsed += passed;
  progress.active += passed;
}

// Field by field: a copy of a whole struct must wait until the stores into it have finished.
inline void Stack::enter(const Function& function, const Site* caller, std::uint8_t flags) {
  Call& call = calls.emplace_back();
  call.function = &function;
  call.caller = caller;
  call.start = {progress.now, progress.elapsed, progress.active, progress.instructions};
  call.serial = world_.calls++;
  call.flags = flags | common_flags;
  world_.listener.on_enter(*this, call);
}

inline void Stack::leave_to(std::size_t count, Ending ending) {
  for (; calls.size() > count; calls.pop_back())
    world_.listener.on_leave(*this, calls.back(), ending);
}

void Stack::push(const Function& function, const Site& to, const Site* caller,
                 Address return_address, std::uint8_t flags) {
  Frame& frame = frames.emplace_back();
  frame.return_address = return_address;
  frame.body = to.function;
  frame.call = static_cast<std::uint32_t>(calls.size());
  frame.entered_from = caller;
  enter(function, caller, flags);
}

void Stack::pop(Ending ending) {
  leave_to(frames.back().call, ending);
  if (frames.back().interrupts) end_interruption();
  frames.pop_back();
}

void Stack::replace_top(const Function& function, const Site& to, const Site* caller,
                        std::uint8_t flags) {
  leave_to(frames.back().call + 1, Ending::returned);
  leave_to(frames.back().call, Ending::replaced);
  frames.back().body = to.function;
  enter(function, caller, flags);
}

bool Stack::take_at_once(const Forest& forest) {
  const bool keeps_time = forest.end == forest.start || (forest.start != 0 && thread->owed == 0);
  if (progress.now != forest.start || !keeps_time || frames.empty() ||
      frames.size() + Forest::max_depth >= max_depth) {
    return false;
  }
  const std::uint64_t serial = world_.calls;
  world_.listener.on_forest(*this, forest);
  world_.calls = serial + forest.calls.size();
  advance(forest.end, forest.instructions);
  transfer = {};
  frames.back().body = forest.body;
  return true;
}

void Stack::replay(const Forest& forest, std::span<const WholeCall> chosen) {
  const Progress before = progress;
  forest.walk(
      chosen,
      [&](std::uint32_t time, std::uint32_t instructions) {
        progress = {before.now + time, before.elapsed + time, before.active + time,
                    before.instructions + instructions};
      },
      [&](const WholeCall& call) { enter(*call.function, call.caller, call.flags); },
      [&](const WholeCall& call) { leave_to(calls.size() - 1, call.ending); });
  progress = before;
}

void Stack::wake(Thread& runner, Nanoseconds time) {
  const Nanoseconds away = progress.now == 0 ? 0 : time - std::min(time, progress.now);
  const Nanoseconds waited = thread == &runner ? runner.waited - waited_when_parked : 0;
  progress.elapsed += away - std::min(away, waited);
  progress.now = std::max(time, progress.now);
  thread = &runner;
}

void Stack::begin_stretch() {
  stretch_start_ = progress;
  if (mark_ != nullptr) enter(*mark_, nullptr, entry_unseen);
  footing_ = {world_.stretches++, 0, static_cast<std::uint32_t>(calls.size())};
  world_.listener.on_stretch(*this);
  const auto roots = world_.foreseen.find(footing_.stretch);
  if (roots == world_.foreseen.end()) return;
  foreseen_ = roots->second.size();
  for (std::size_t i = foreseen_; i-- > 0;) enter_root(*roots->second[i], i);
}

void Stack::enter_root(const Function& function, std::size_t number) {
  calls.push_back({&function, nullptr, stretch_start_, root_serial(footing_.stretch, number), 0,
                   static_cast<std::uint8_t>(entry_unseen | common_flags)});
  world_.listener.on_enter(*this, calls.back());
}

void Stack::push_root(const Function& function, const Site& to, bool returned_into) {
  if (returned_into && footing_.roots == max_depth) clear(&world_.functions.label("[stack lost]"));
  const bool is_first = footing_.stretch == Footing::no_stretch;
  if (is_first) begin_stretch();
  if (is_first || !returned_into)
    return push(function, to, nullptr, no_address, to.at_entry ? 0 : entry_unseen);
  if (foreseen_ == 0) {
    enter_root(function, footing_.roots);
  } else {
    --foreseen_;
  }
  world_.grown[footing_.stretch].push_back(&function);
  ++footing_.roots;
  frames.push_back({no_address, to.function, static_cast<std::uint32_t>(calls.size() - 1)});
}

void Stack::push_interruption(const Function& function, const Site& to, const Pause& interrupted) {
  pauses_.push_back(interrupted);
  push(function, to, interrupted.call, interrupted.resume, interrupting);
  frames.back().interrupts = true;
}

void Stack::end_interruption() {
  pause = pauses_.back();
  pause->handler = no_address;
  pause->enters_kernel = false;
  pause->is_untraced = false;
  pauses_.pop_back();
}

void Stack::unwind_to(std::size_t count) {
  while (frames.size() > count) pop(Ending::unwound);
  pause.reset();
}

void Stack::set_inlined(const InlineChain& chain) {
  if (frames.empty()) return;
  std::size_t index = frames.back().call + 1;
  for (const InlinedCall& link : chain) {
    std::uint32_t& line = entry_for(inlined_lines_, index);
    if (index == calls.size() || calls[index].function != link.function || line != link.line) {
      leave_to(index, Ending::returned);
      line = link.line;
      enter(*link.function, nullptr, inlined_call);
    }
    ++index;
  }
  leave_to(index, Ending::returned);
}

void Stack::inherit(const Stack& parent) {
  clear(parent.mark_);
  begin_stretch();
  frames = parent.frames;
  pauses_ = parent.pauses_;
  for (Frame& frame : frames) {
    const Call& call = parent.calls[frame.call];
    frame.call = static_cast<std::uint32_t>(calls.size());
    enter(*call.function, call.caller, entry_unseen);
  }
  for (SavedContext saved : parent.saved_contexts_) {
    if (!parent.is_live(saved)) continue;
    saved.serial = calls[frames[saved.depth - 1].call].serial;
    saved_contexts_.push_back(saved);
  }
}

void Stack::clear(const Function* mark) {
  const Site* last = (pause ? pause->transfer : transfer).from;
  if (last != nullptr && last->exit == Exit::ret && !frames.empty()) pop(Ending::returned);
  leave_to(0, Ending::unseen);
  frames.clear();
  pauses_.clear();
  saved_contexts_.clear();
  transfer = {};
  pause.reset();
  footing_ = {};
  foreseen_ = 0;
  mark_ = mark;
  common_flags = mark != nullptr ? uncertain : 0;
}

void Stack::keep_sites(SiteKeeper& keeper) {
  const auto keep_transfer = [&](Transfer& each) {
    keeper.keep(each.from);
    keeper.keep(each.stub);
  };
  const auto keep_pause = [&](Pause& each) {
    keeper.keep(each.call);
    keep_transfer(each.transfer);
  };
  for (Call& call : calls) keeper.keep(call.caller);
  for (Frame& frame : frames) {
    keeper.keep(frame.entered_from);
    keeper.keep(frame.binding);
  }
  keep_transfer(transfer);
  if (pause) keep_pause(*pause);
  std::ranges::for_each(pauses_, keep_pause);
}

bool Stack::is_live(const SavedContext& saved) const {
  return saved.depth <= frames.size() && calls[frames[saved.depth - 1].call].serial == saved.serial;
}

void Stack::note_saved_context() {
  if (frames.size() < 2) return;
  const SavedContext saved{frames.back().return_address, frames.size() - 1,
                           calls[frames.end()[-2].call].serial};
  while (!saved_contexts_.empty() && !is_live(saved_contexts_.back())) saved_contexts_.pop_back();
  for (auto known = saved_contexts_.rbegin();
       known != saved_contexts_.rend() && known->depth == saved.depth; ++known) {
    if (known->address == saved.address) return;
  }
  saved_contexts_.push_back(saved);
}

std::size_t Stack::depth_of_saved_context(Address target) const {
  for (auto saved = saved_contexts_.rbegin(); saved != saved_contexts_.rend(); ++saved) {
    if (saved->address == target && is_live(*saved)) return saved->depth;
  }
  return 0;
}

}  // namespace hwtrace::analysis
