#include "analysis/stack_tracker.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "analysis/code.h"

namespace hwtrace::analysis {
namespace {

bool lands_at(const Site& call, const Site& to) {
  if (call.mapping->module != to.mapping->module) return false;
  const auto pads = call.mapping->module->landing_pads();
  const Address from = call.mapping->module_address(call.last());
  const auto after = std::ranges::upper_bound(pads, from, {}, &image::LandingPad::start);
  return after != pads.begin() && from < after[-1].end &&
         after[-1].pad == to.mapping->module_address(to.start);
}

// The kernel's stack switches are thread switches, which the context shows if threads are known.
bool switches_threads(const Site& site, const flow::Context& context) {
  return is_kernel_address(site.start) && context.tid != -1;
}

}  // namespace

StackTracker::StackTracker(StackListener& listener, FunctionTable& functions, const Births& births,
                           const Roots& foreseen)
    : world_{listener, functions, foreseen}, births_(births) {}

void StackTracker::feed(Steps steps) {
  HeldSteps joined;
  if (!held_.empty()) {
    std::swap(joined, held_);
    joined.add(steps);
    steps = joined.steps();
  }
  held_.add({steps.steps.subspan(run(steps)), steps.asides});
}

void StackTracker::finish() {
  can_wait_ = false;
  feed({});
  for (Runner& runner : runners_) {
    world_.listener.on_thread_end(*runner.stack);
    runner.stack->clear();
    if (runner.other_side) runner.other_side->clear();
    if (runner.scheduler) runner.scheduler->clear();
  }
  parked_.drop_oldest(0);
}

void StackTracker::keep_sites(SiteKeeper& keeper) {
  for (Runner& runner : runners_) {
    for (Stack* own : {runner.stack.get(), runner.other_side.get(), runner.scheduler.get()}) {
      if (own != nullptr) own->keep_sites(keeper);
    }
    for (auto& [time, fork] : runner.forks) fork.keep_sites(keeper);
  }
  parked_.keep_sites(keeper);
  held_.keep_sites(keeper);
  world_.listener.keep_sites(keeper);
}

void StackTracker::add_findings(Findings& findings) const {
  findings.decoded = decoded_;
  gaps_.add_to(findings.gaps);
  if (losses_ != 0) {
    findings.notes.push_back(fmt::format(
        "returns that fit no known frame: {}; stacks after them begin with [stack lost]", losses_));
  }
  if (overflows_ != 0) {
    findings.notes.push_back(
        fmt::format("a stack grew past the limit of {} frames; it begins again with [stack lost]",
                    Stack::max_depth));
  }
  if (guesses_ != 0) {
    findings.notes.push_back(
        fmt::format("switches that fit several coroutines: {}; each was taken to resume the one "
                    "that had waited longest",
                    guesses_));
  }
}

std::size_t StackTracker::run(Steps steps) {
  for (std::size_t index = 0; index < steps.steps.size(); ++index) {
    const Step& step = steps.steps[index];
    if (step.first == nullptr) {
      on_aside(steps.asides[step.instructions]);
      continue;
    }
    ahead_ = {steps.steps.subspan(index), steps.asides};
    if (!arrive(*step.first)) return index;
    stack().advance(step.time, step.instructions);
    if (step.exit != nullptr) depart(stack(), *step.exit);
  }
  return steps.steps.size();
}

// Follows its calls by the rules, between sites that are made up to fit.
void StackTracker::unfold(const Forest& forest) {
  static constexpr Site returner{.exit = Exit::ret};
  const bool could_wait = std::exchange(can_wait_, false);
  ahead_ = {};
  const auto go = [&](const Site& from, const Site& to) {
    stack().transfer = {&from};
    arrive(to);
  };
  std::vector<const Site*> callers;
  std::uint32_t ran = 0;
  forest.walk(
      forest.calls,
      [&](std::uint32_t time, std::uint32_t instructions) {
        stack().advance(forest.start + time, instructions - std::exchange(ran, instructions));
      },
      [&](const WholeCall& call) {
        if ((call.flags & tail_call) == 0) callers.push_back(call.caller);
        go(*call.caller, {.function = call.function, .at_entry = true, .is_named = true});
      },
      [&](const WholeCall& call) {
        if (call.ending == Ending::replaced) return;
        const Site& caller = *callers.back();
        callers.pop_back();
        go(returner, {.start = caller.end, .function = caller.function, .mapping = caller.mapping});
      });
  can_wait_ = could_wait;
  stack().frames.back().body = forest.body;
}

inline void StackTracker::depart(Stack& own, const Site& from) {
  if (own.frames.empty()) return;
  if (from.stack_load != StackLoad::none && !switches_threads(from, *own.thread->context))
      [[unlikely]] {
    own.frames.back().stack_load = std::max(own.frames.back().stack_load, from.stack_load);
  }
  if (from.is_stub || from.exit <= Exit::indirect_jump) {
    own.transfer.go_through(from);
  } else if (from.exit == Exit::system_return) {
    return_from_kernel();
  } else {
    leave_for_kernel(from);
  }
}

bool StackTracker::arrive(const Site& to) {
  Stack& own = stack();
  decoded_ = true;
  if (own.pause || own.frames.empty()) return resume(to);
  if (to.is_stub) return true;
  if (own.transfer.from == nullptr) return to.function == own.frames.back().body || resume(to);
  if (own.transfer.from->exit == Exit::call) {
    follow_call(to);
  } else if (!(own.transfer.from->exit == Exit::ret ? follow_return(to) : follow_jump(to))) {
    return false;
  }
  stack().transfer = {};
  if (stack().pause) return resume(to);
  stack().frames.back().body = to.function;
  return true;
}

const Function& StackTracker::callee_of(const Site& to, const Site* importer) {
  const Function* function = to.function;
  if (function->symbol == nullptr) {
    if (to.entered == nullptr) {
      to.entered =
          &world_.functions.entered_at(*function->module, to.mapping->module_address(to.start));
    }
    function = to.entered;
  }
  // A stripped library does not name what an IFUNC chose, but its caller does.
  if (importer == nullptr || !importer->imports || to.is_named) return *function;
  const Function*& imported = importer->imported;
  if (imported == nullptr || imported->module != function->module ||
      imported->start != function->start) {
    imported = &world_.functions.imported_as(*function, importer->import_name());
  }
  return *imported;
}

const Site* StackTracker::importer() {
  const Transfer& transfer = stack().transfer;
  if (transfer.binds) return nullptr;
  return transfer.stub != nullptr ? transfer.stub : transfer.from;
}

void StackTracker::finish_entry(const Site& to) {
  Stack& own = stack();
  own.frames.back().binding = own.transfer.binds ? own.transfer.stub : nullptr;
  if (to.saves_context) own.note_saved_context();
}

void StackTracker::follow_call(const Site& to) {
  const Site& from = *stack().transfer.from;
  if (to.start == from.end && !to.at_entry) return;
  if (from.scheduler == Scheduler::enters) return enter_scheduler(to);
  if (stack().frames.size() == Stack::max_depth) return lose_stack(to);
  stack().push(callee_of(to, importer()), to, &from, from.end, 0);
  finish_entry(to);
}

void StackTracker::follow_tail_call(const Site& to) {
  Stack& own = stack();
  Frame& top = own.frames.back();
  if (top.stack_load == StackLoad::from_register) top.stack_load = StackLoad::none;
  // What the lazy binder jumps to is what the program called.
  const Call& replaced = own.calls[top.call];
  if (top.binding != nullptr) {
    own.replace_top(callee_of(to, top.binding), to, replaced.caller, replaced.flags & tail_call);
  } else {
    own.replace_top(callee_of(to, importer()), to, own.transfer.from, tail_call);
  }
  finish_entry(to);
}

bool StackTracker::follow_return(const Site& to) {
  Stack& own = stack();
  if (own.frames.back().stack_load != StackLoad::none) return follow_stack_load(to);
  if (return_past_frames(to)) return true;
  const Choice choice = own.frames.back().interrupts ? Choice::none : resume_parked(to, false);
  if (choice == Choice::undecided || choice == Choice::resumed) return choice == Choice::resumed;
  // A signal handler returns into the code that ends the signal.
  if (own.frames.back().interrupts || to.at_entry) {
    follow_tail_call(to);
  } else if (own.frames.size() == 1) {
    own.pop(Ending::returned);
    own.push_root(*to.function, to, true);
  } else if (!unwind_to_site(to, true)) {
    lose_stack(to);
  }
  return true;
}

bool StackTracker::follow_jump(const Site& to) {
  Stack& own = stack();
  const Frame& top = own.frames.back();
  const Site& from = *own.transfer.from;
  const bool is_indirect = from.exit == Exit::indirect_jump || own.transfer.stub != nullptr;
  if (from.scheduler == Scheduler::leaves) return leave_scheduler(to);
  if (from.exit == Exit::indirect_jump && top.stack_load != StackLoad::none &&
      (!to.at_entry || top.stack_load == StackLoad::from_memory)) {
    return follow_stack_load(to);
  }
  if (to.at_entry) {
    // In stripped code, a conditional branch to another function is one to a cold part.
    const bool stays = to.function == own.calls[top.call].function || to.function == top.body ||
                       (from.is_conditional && !to.is_named);
    if (is_indirect || !stays) follow_tail_call(to);
  } else if (to.function == top.body) {
    if (is_indirect && top.return_address == to.start) own.pop(Ending::returned);
  } else if (!is_indirect ||
             !(return_past_frames(to) || unwind_to_site(to, to.function->symbol != nullptr))) {
    if (to.function->symbol == nullptr && to.function->module != top.body->module)
      follow_tail_call(to);
  }
  return true;
}

// Pops the innermost frame that returns to `to`, and all above it.
bool StackTracker::return_past_frames(const Site& to) {
  Stack& own = stack();
  for (std::size_t depth = own.frames.size(); depth > own.lowest_searched(); --depth) {
    if (own.frames[depth - 1].return_address != to.start) continue;
    own.unwind_to(depth);
    own.pop(Ending::returned);
    return true;
  }
  return false;
}

// Unwinds to the frame that called setjmp there, or whose landing pad it is; failing that, and if
// allowed, to the innermost frame of its function.
bool StackTracker::unwind_to_site(const Site& to, bool by_function) {
  Stack& own = stack();
  std::size_t kept = own.depth_of_saved_context(to.start);
  for (std::size_t depth = own.frames.size(); kept == 0 && depth > own.lowest_searched() + 1;
       --depth) {
    const Site* call = own.frames[depth - 1].entered_from;
    if (call != nullptr && lands_at(*call, to)) kept = depth - 1;
  }
  for (std::size_t depth = own.frames.size();
       by_function && kept == 0 && depth > own.lowest_searched(); --depth) {
    const Frame& frame = own.frames[depth - 1];
    if (frame.body == to.function || own.calls[frame.call].function == to.function) kept = depth;
  }
  if (kept != 0) own.unwind_to(kept);
  return kept != 0;
}

void StackTracker::lose_stack(const Site& to) {
  ++(stack().frames.size() == Stack::max_depth ? overflows_ : losses_);
  world_.listener.on_gap(stack(), {.time = stack().progress.now});
  stack().transfer = {};
  stack().clear(&world_.functions.label("[stack lost]"));
  stack().push_root(*to.function, to, false);
}

}  // namespace hwtrace::analysis
