#include "capture/soft/coasting.h"

#include <sys/syscall.h>

#include <algorithm>

#include "base/fail.h"
#include "capture/controls.h"
#include "capture/places.h"
#include "capture/ptrace/refusals.h"
#include "capture/soft/cover_plan.h"

namespace hwtrace::capture::soft {
namespace {

using namespace std::chrono_literals;

// A process sets itself up with its first calls: its handlers, its sandbox, its debugger.
constexpr unsigned calls_watched_at_start = 32;
// The dynamic linker runs code of a library before it tells of it. Its own calls do not count.
constexpr unsigned calls_watched_after_hook = 2;
// Where all calls must be watched, translation is the faster way beyond this rate.
constexpr auto call_window = 100ms;
constexpr unsigned most_calls_in_window = 200;
constexpr auto pause_after_many_calls = 2s;

// Going from translated code to coasting and back may take a tenth of the time.
constexpr auto cost_for_each_thread = 300us;
constexpr int pause_for_each_cost = 10;
constexpr auto pause_after_failure = 100ms;
constexpr auto quiet_before_cover = 5ms;
constexpr auto trap_check_period = 20ms;

bool same_ranges(const std::vector<AddressRange>& a, const std::vector<AddressRange>& b) {
  const auto ends = [](const AddressRange& range) { return std::pair(range.first, range.last); };
  return std::ranges::equal(a, b, {}, ends, ends);
}

bool is_wide(const AddressRange& range) { return range.first != range.last; }

}  // namespace

Coasting::Coasting(Recorder& recorder, Thread& thread, Coasters& shared)
    : recorder_(recorder),
      thread_(thread),
      process_(*thread.process),
      shared_(shared),
      calls_to_watch_(thread.task.tid == thread.task.pid ? calls_watched_at_start : 0) {
  for (const Selector& selector : selectors_of(recorder.options())) {
    ranges_are_functions_ &= !selector.is_range() || (selector.first && !selector.end);
    has_absolute_range_ |= selector.absolute().has_value();
  }
  // A new thread's stack is empty.
  const Registers start = thread.tracee.registers();
  stack_was_clear_ = thread.task.tid != thread.task.pid && start.rax == 0 &&
                     (start.orig_rax == SYS_clone || start.orig_rax == SYS_clone3);
  if (!shared_.loader) shared_.loader = find_loader(thread.task.tid);
}

Coasting::~Coasting() { disarm(); }

std::vector<AddressRange> Coasting::places(Mode mode) const {
  const pt::Gate& gate = process_.code.gate();
  std::vector<AddressRange> ranges;
  for (const auto* points : {mode == Mode::paused ? &gate.starts : &gate.stops, &gate.snapshots}) {
    for (const Address point : *points) ranges.push_back({point, point});
  }
  if (mode == Mode::paused) return ranges;
  ranges.append_range(gate.filters);
  ranges.append_range(gate.stop_ranges);
  return ranges;
}

// Compiled code enters a function at its start, or returns into it.
bool Coasting::suits_breakpoints(const std::vector<AddressRange>& ranges) const {
  const bool entered_at_starts =
      std::ranges::none_of(ranges, is_wide) || (ranges_are_functions_ && shared_.open_frames == 0);
  return entered_at_starts &&
         ranges.size() + shared_.loader->hook.has_value() <= Tracee::most_breakpoints;
}

// Frames that a signal interrupted, or that were entered before the attach or the fork or while
// tracing was paused, are known only by the addresses on the stack.
bool Coasting::stack_is_clear(Address stack_pointer, const std::vector<AddressRange>& ranges) {
  constexpr std::size_t largest_stack = 8 << 20;
  if (stack_was_clear_ || std::ranges::none_of(ranges, is_wide)) return true;
  Address end = stack_pointer;
  for (const MemoryRegion& region : memory_regions(thread_.task.tid)) {
    if (region.start <= stack_pointer && stack_pointer < region.end) end = region.end;
  }
  if (end - stack_pointer > largest_stack) return false;
  const auto stack = read_memory(process_.code.memory(), stack_pointer, end - stack_pointer);
  for (std::size_t at = 0; at + 8 <= stack.size(); at += 8) {
    const auto word = load<Address>(&stack[at]);
    if (pt::any_contains(ranges, word) && pt::any_contains(ranges, word - 1)) return false;
  }
  return stack_was_clear_ = true;
}

bool Coasting::arm(const std::vector<AddressRange>& ranges) {
  std::vector<Address> addresses;
  if (const auto hook = shared_.loader->hook) addresses.push_back(*hook);
  for (const AddressRange& range : ranges) addresses.push_back(range.first);
  if (addresses == armed_) return true;
  const bool set = thread_.tracee.set_breakpoints(addresses);
  armed_ = set ? addresses : std::vector<Address>();
  return set;
}

void Coasting::disarm() {
  if (!std::exchange(armed_, {}).empty()) thread_.tracee.clear_breakpoints();
}

bool Coasting::cover(std::vector<AddressRange> ranges, Address pc) {
  const auto hook = shared_.loader->hook;
  if (hook == pc) return false;
  disarm();
  if (hook) ranges.push_back({*hook, *hook});
  if (!process_.covers.empty()) return same_ranges(ranges, shared_.planned_ranges);
  // The dynamic linker may be about to relocate or unmap that code.
  if (Clock::now() < shared_.next_cover || shared_.loader->runs_at(pc)) return false;
  const std::uint64_t files = process_.code.file_changes();
  process_.code.refresh();
  if (files != process_.code.file_changes()) return false;  // the ranges are out of date
  if (std::exchange(shared_.planned_files, files) != files ||
      !same_ranges(ranges, shared_.planned_ranges)) {
    shared_.plan = plan_covers(thread_.task.tid, ranges, !has_absolute_range_);
    shared_.planned_ranges = std::move(ranges);
  }
  const auto start = Clock::now();
  const bool covered = shared_.plan && process_.cover(thread_.tracee, *shared_.plan);
  const auto cost = Clock::now() - start + cost_for_each_thread * process_.code.thread_count();
  shared_.next_cover = start + (covered ? pause_for_each_cost * cost : pause_after_failure);
  return covered;
}

bool Coasting::set_traps(const Registers& registers, Mode mode) {
  const std::vector<AddressRange> ranges = places(mode);
  if (pt::any_contains(ranges, registers.rip)) return false;
  if (process_.covers.empty() && suits_breakpoints(ranges) &&
      stack_is_clear(registers.rsp, ranges) && arm(ranges)) {
    return true;
  }
  return cover(ranges, registers.rip);
}

bool Coasting::must_watch_calls() const {
  const Loader& loader = *shared_.loader;
  return !recorder_.options().comm.empty() || loader.checks_for_leaks ||
         (!loader.hook && !recorder_.controls().all_found());
}

Coasting::Pace Coasting::begin(const Registers& registers, Mode mode) {
  const bool tries = mode != Mode::traced && (wanted_ || !process_.covers.empty());
  wanted_ = tries && set_traps(registers, mode);
  if (!wanted_) return Pace::outside;
  const std::uint64_t blocked = thread_.tracee.blocked_signals();
  // As in its own handler, which may be new.
  if (blocked & ~std::exchange(blocked_signals_, blocked) & signal_bit(SIGTRAP)) {
    shared_.trap.forget();
  }
  shared_.trap.save(thread_.tracee);
  shared_.tids.insert(thread_.task.tid);
  if (calls_to_watch_ != 0 || must_watch_calls()) return Pace::watched;
  shared_.calls_unseen = true;
  return Pace::coasting;
}

void Coasting::give_way() {
  stack_was_clear_ = false;
  shared_.trap.forget();  // translated code makes most system calls unseen too
  disarm();
  process_.uncover(thread_.tracee);
  if (!shared_.calls_unseen) return;
  shared_.calls_unseen = !shared_.tids.empty();
  if (has_own_seccomp_filter(thread_.task.tid)) {
    fail("it restricts its own system calls with seccomp");
  }
  process_.code.catch_up();
}

void Coasting::count_watched_call(const Registers& registers) {
  if (registers.orig_rax == SYS_rt_sigaction && registers.rdi == SIGTRAP) shared_.trap.forget();
  if (calls_to_watch_ != 0) {
    calls_to_watch_ -= shared_.loader->runs_at(registers.rip) ? 0 : 1;
    return;
  }
  const auto now = Clock::now();
  if (now - window_start_ > call_window) {
    window_start_ = now;
    calls_in_window_ = 0;
  }
  if (++calls_in_window_ <= most_calls_in_window) return;
  wanted_ = false;
  not_before_ = now + pause_after_many_calls;
}

void Coasting::end(const Registers& registers) {
  shared_.tids.erase(thread_.task.tid);
  if (thread_.pace == Pace::watched && registers.in_syscall()) count_watched_call(registers);
  if (shared_.loader->hook != registers.rip) return;
  process_.code.refresh();
  if (!recorder_.controls().all_found()) {
    calls_to_watch_ = std::max(calls_to_watch_, calls_watched_after_hook);
  }
}

void Coasting::repair_after_breakpoint() {
  shared_.trap.repair(thread_.tracee, blocked_signals_);
  const Address pc = thread_.tracee.registers().rip;
  const std::vector<AddressRange>& filters = thread_.trace->gate().filters;
  if (shared_.open_frames > 0 && pt::any_contains(filters, pc) &&
      !std::ranges::contains(filters, pc, &AddressRange::first)) {
    --shared_.open_frames;
  }
}

bool Coasting::consider(Mode mode, bool idle) {
  const auto now = Clock::now();
  if (!idle || mode == Mode::traced) {
    if (process_.code.thread_count() > 1) {
      shared_.next_cover = std::max(shared_.next_cover, now + quiet_before_cover);
    }
    return false;
  }
  if (now < not_before_ || !thread_.trace->in_user_code()) return false;
  const std::lock_guard lock(process_.mutex);
  if (!suits_breakpoints(places(mode)) && now < shared_.next_cover) return false;
  not_before_ = now + pause_for_each_cost * cost_for_each_thread;
  return wanted_ = true;
}

bool Coasting::needs_renewal() {
  const auto now = Clock::now();
  if (now < shared_.next_trap_check) return false;
  shared_.next_trap_check = now + trap_check_period;
  if (!shared_.trap.is_stale(thread_.task.tid)) return false;
  shared_.trap.forget();
  return true;
}

}  // namespace hwtrace::capture::soft
