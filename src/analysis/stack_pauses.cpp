#include <utility>

#include "analysis/code.h"
#include "analysis/stack_tracker.h"

namespace hwtrace::analysis {
namespace {

// The software sources mark their own waits with an MNT packet: this tag, then nanoseconds.
constexpr std::uint64_t recorder_wait_tag = 0x6877;
constexpr unsigned recorder_wait_bits = 48;
constexpr std::size_t most_kept_forks = 1 << 14;

bool is_vm_entry(const std::optional<Pause>& pause) {
  return pause && pause->call != nullptr && pause->call->exit == Exit::vm_entry;
}

// If the guest is not selected, the next address is already the exit's, which follows the entry.
bool enters_guest(const std::optional<Pause>& pause, Address next) {
  constexpr Address exit_code_reach = 256;
  return pause && pause->enters_guest && next - pause->resume >= exit_code_reach;
}

Absence absence_of(const Pause& pause) {
  if (pause.call == nullptr)
    return pause.resume == no_address ? Absence::untraced_code : Absence::interruption;
  if (pause.call->exit == Exit::vm_entry) return Absence::guest;
  return pause.call->exit == Exit::system_call ? Absence::system_call : Absence::untraced_code;
}

// The kernel restarts a system call by running its instruction again.
bool continues(const Pause& pause, const Site& to) {
  return to.start == pause.resume || (pause.call != nullptr && to.start == pause.call->last());
}

SystemCall system_call_of(const Pause& pause) {
  const bool is_one = pause.call != nullptr && pause.call->exit == Exit::system_call;
  return is_one ? pause.call->system_call : SystemCall::other;
}

}  // namespace

// Where the thread is unknown or idle, each CPU stands for one.
ThreadKey thread_key(const flow::Context& context) {
  if (context.tid > 0) return {context.machine, context.pid, context.tid, -1};
  return {context.machine, -1, -1, context.vcpu != -1 ? context.vcpu : context.cpu};
}

StackTracker::Runner& StackTracker::runner_of(const flow::Context& context) {
  Runner*& known = by_context_[&context];
  if (known != nullptr) return *known;
  Runner*& runner = by_thread_[thread_key(context)];
  if (runner == nullptr) {
    runner = &runners_.emplace_back();
    runner->thread.id = static_cast<std::uint32_t>(runners_.size() - 1);
    runner->stack = std::make_unique<Stack>(world_, runner->thread, 0);
  }
  return *(known = runner);
}

void StackTracker::on_aside(const Aside& aside) {
  if (const auto* forest = std::get_if<Forest>(&aside)) {
    if (!stack().take_at_once(*forest)) unfold(*forest);
    return;
  }
  if (const auto* change = std::get_if<ContextChange>(&aside)) return on_context(*change);
  if (const auto* event = std::get_if<Event>(&aside)) return on_event(*event);
  if (const auto* chain = std::get_if<const InlineChain*>(&aside)) stack().set_inlined(**chain);
}

void StackTracker::on_context(const ContextChange& change) {
  const flow::Context& context = *change.context;
  Runner* previous = std::exchange(runner_, &runner_of(context));
  runner_->thread.context = &context;
  // A guest that is not selected leaves no other sign of its end.
  if (is_vm_entry(stack().pause)) stack().advance(change.time, 0);
  if (previous == runner_) return;
  if (previous != nullptr && (previous->is_in_guest || is_vm_entry(previous->stack->pause))) {
    const flow::Context& host = *previous->thread.context;
    if (context.machine != host.machine && context.cpu == host.cpu) {
      previous->thread.guest = &context;
      change_side(*previous, false);
      if (previous->stack->pause) previous->stack->pause->enters_guest = false;
    }
  }
  if (stack().pause || stack().frames.empty()) stack().advance(change.time, 0);
}

void StackTracker::change_side(Runner& runner, bool to_guest) {
  if (std::exchange(runner.is_in_guest, to_guest) == to_guest) return;
  if (!runner.other_side) runner.other_side = std::make_unique<Stack>(world_, runner.thread, 0);
  runner.stack.swap(runner.other_side);
  const Nanoseconds now = runner.other_side->progress.now;
  to_guest ? runner.stack->wake(runner.thread, now) : runner.stack->advance(now, 0);
}

void StackTracker::on_gap(const Event& gap) {
  gaps_.add(gap, *runner_->thread.context);
  if (enters_guest(stack().pause, gap.at)) change_side(*runner_, true);
  const auto clear = [&] {
    world_.listener.on_gap(stack(), gap);
    stack().clear(stack().progress.instructions == 0 ? nullptr
                                                     : &world_.functions.label("[after gap]"));
  };
  clear();
  // Packets still tell where a guest ends, unless they are what is missing.
  if (!runner_->is_in_guest || gap.reason == GapReason::code_missing) return;
  change_side(*runner_, false);
  clear();
}

void StackTracker::on_event(const Event& event) {
  if (event.kind == EventKind::gap) return on_gap(event);
  Stack& own = stack();
  own.advance(event.time, 0);
  switch (event.kind) {
    case EventKind::disabled:
      return on_disabled();
    case EventKind::async_disabled:
    case EventKind::async_branch:
      return on_interrupt(event);
    case EventKind::tsx_abort:
      runner_->aborts_transaction = true;
      return;
    case EventKind::paging:
      if (is_vm_entry(own.pause)) own.pause->enters_guest = event.detail != 0;
      if (event.detail == 0) change_side(*runner_, false);
      return;
    case EventKind::trace_stop:
      return own.clear();
    case EventKind::maintenance:
      if (event.value >> recorder_wait_bits == recorder_wait_tag) {
        runner_->thread.owed += event.value ^ recorder_wait_tag << recorder_wait_bits;
      }
      return;
    default:
      return;
  }
}

void StackTracker::on_interrupt(const Event& event) {
  Stack& own = stack();
  const bool is_abort = std::exchange(runner_->aborts_transaction, false);
  if (is_vm_entry(own.pause)) return;
  if (!own.pause) own.pause = {.resume = event.at, .transfer = std::exchange(own.transfer, {})};
  own.pause->enters_kernel = false;
  own.pause->handler = is_abort ? no_address : event.to;
  if (event.kind == EventKind::async_disabled && !std::exchange(own.pause->is_untraced, true)) {
    own.pause->since = own.progress.now;
  }
}

// The last branch left what is traced: for the kernel, or for code outside an address filter.
void StackTracker::on_disabled() {
  Stack& own = stack();
  const Site* from = std::exchange(own.transfer, {}).from;
  if (from != nullptr && from->exit == Exit::ret) own.pop(Ending::returned);
  if (from != nullptr && from->exit == Exit::call) own.pause = {.resume = from->end, .call = from};
  if (!own.pause) own.pause.emplace();
  own.pause->enters_kernel = false;
  own.pause->is_untraced = true;
  own.pause->since = own.progress.now;
}

void StackTracker::leave_for_kernel(const Site& from) {
  Stack& own = stack();
  own.pause = {.resume = from.end,
               .call = &from,
               .enters_kernel = from.exit == Exit::system_call,
               .since = own.progress.now};
  if (system_call_of(*own.pause) != SystemCall::fork || births_.empty()) return;
  // Copies of the stacks that started threads are never asked for, so the oldest go.
  if (kept_forks_ < most_kept_forks) {
    ++kept_forks_;
  } else if (!runner_->forks.empty()) {
    runner_->forks.erase(runner_->forks.begin());
  }
  runner_->forks.erase(own.progress.now);
  runner_->forks.emplace(own.progress.now, own);
}

// Pops the innermost frame that interrupted another, and all above it.
bool StackTracker::pop_interruption() {
  Stack& own = stack();
  if (!own.is_interrupted()) return false;
  while (!own.frames.back().interrupts) own.pop(Ending::returned);
  own.pop(Ending::returned);
  return true;
}

void StackTracker::return_from_kernel() {
  Stack& own = stack();
  if (pop_interruption()) return;
  while (!own.frames.empty()) own.pop(Ending::returned);
  own.pause.emplace();
}

// Whether `to` belongs to another program than the stack does.
bool StackTracker::ends_program(const Pause& pause, const Site& to) {
  if (is_kernel_address(to.start)) return false;
  const flow::Context& context = *runner_->thread.context;
  const image::AddressSpace* before = std::exchange(stack().program, context.user);
  if (system_call_of(pause) == SystemCall::exit) return true;
  if (continues(pause, to)) return false;
  return system_call_of(pause) == SystemCall::exec ||
         (context.tid > 0 && before != nullptr && before != context.user);
}

// The flow is back after a pause, and `to` may be anywhere.
bool StackTracker::resume(const Site& to) {
  if (!runner_->is_in_guest && enters_guest(stack().pause, to.start)) {
    change_side(*runner_, true);
    return arrive(to);
  }
  Stack& own = stack();
  Pause pause = std::exchange(own.pause, std::nullopt).value_or(Pause{});
  if ((pause.is_untraced || is_vm_entry(pause)) && !own.frames.empty()) {
    world_.listener.on_absence(own, absence_of(pause), pause.since, own.progress.now);
  }
  if (!own.frames.empty() && (pause.enters_kernel || to.start == pause.handler)) {
    return interrupt(to, pause);
  }
  if (system_call_of(pause) == SystemCall::sigreturn) {
    if (!pop_interruption()) own.clear();
    pause = std::exchange(own.pause, std::nullopt).value_or(Pause{});
  }
  if (ends_program(pause, to)) own.clear();
  if (own.frames.empty()) {
    const bool returned_into = to.function->symbol != nullptr ? !to.at_entry : !pause.is_untraced;
    if (!to.is_stub && !inherit_from_parent(to)) own.push_root(*to.function, to, returned_into);
    return true;
  }

  Frame& top = own.frames.back();
  const bool is_near = to.function == top.body && !to.at_entry;
  if (continues(pause, to) || is_vm_entry(pause) || (is_near && to.function->symbol != nullptr)) {
    if (to.start == pause.resume) own.transfer = pause.transfer;
    if (own.transfer.from != nullptr) return arrive(to);
    if (!to.is_stub) top.body = to.function;
    return true;
  }
  if (!to.at_entry &&
      (return_past_frames(to) || unwind_to_site(to, to.function->symbol != nullptr))) {
    return !own.pause || resume(to);
  }
  // With no symbols, an address a little further on is the same code, past an emulated instruction.
  constexpr Address near = 16;
  return (is_near && to.start - pause.resume < near) || interrupt(to, pause);
}

bool StackTracker::interrupt(const Site& to, const Pause& pause) {
  if (stack().frames.size() == Stack::max_depth) {
    lose_stack(to);
  } else {
    stack().push_interruption(callee_of(to, nullptr), to, pause);
  }
  return true;
}

// A new process wakes up in the system call that made it, with its parent's frames.
bool StackTracker::inherit_from_parent(const Site& to) {
  const flow::Context& context = *runner_->thread.context;
  const auto birth = births_.find({context.machine, context.pid});
  if (birth == births_.end() || context.tid != context.pid || is_kernel_address(to.start) ||
      std::exchange(runner_->has_run, true)) {
    return false;
  }
  const auto parent =
      by_thread_.find({context.machine, birth->second.parent_pid, birth->second.parent_tid, -1});
  if (parent == by_thread_.end()) return false;
  std::map<Nanoseconds, Stack>& forks = parent->second->forks;
  auto fork = forks.upper_bound(birth->second.time);
  if (fork == forks.begin() || (--fork)->second.pause->resume != to.start) return false;
  stack().inherit(fork->second);
  return true;
}

}  // namespace hwtrace::analysis
