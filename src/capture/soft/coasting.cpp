#include "capture/soft/coasting.h"

#include <algorithm>

namespace hwtrace::capture::soft {
namespace {

using namespace std::chrono_literals;

// Translation is the faster way once the stops at system calls take a third of the time. What one
// costs shows in the shortest time between two.
constexpr auto stop_window = 100ms;
constexpr std::chrono::nanoseconds most_for_a_stop = 150us;  // with an idle vCPU to wake each way
constexpr auto pause_after_failure = 2s;

// Any other RANGE can be entered anywhere.
bool names_a_function(const std::string& range) {
  const std::string_view place = std::string_view(range).substr(0, range.find('@'));
  return !place.empty() && place.find('-') == std::string_view::npos &&
         std::ranges::count(range, '@') <= 1;
}

}  // namespace

Coasting::Coasting(Breakpoints& breakpoints, const RecordOptions& options, Thread& thread)
    : breakpoints_(breakpoints),
      thread_(thread),
      ranges_are_functions_(std::ranges::all_of(options.filters, names_a_function) &&
                            std::ranges::all_of(options.stop_in, names_a_function)),
      ever_paused_(!options.start_at.empty() || !options.stop_at.empty() || !options.comm.empty()),
      wanted_(!options.start_at.empty()) {}

Coasting::~Coasting() { disarm(); }

void Coasting::disarm() {
  if (std::exchange(armed_, std::nullopt)) breakpoints_.clear(thread_.tracee);
}

// Compiled code enters a function at its start, or returns into it.
std::optional<std::vector<Address>> Coasting::places(Mode mode, bool frames_open) const {
  const pt::Gate& gate = thread_.trace->gate();
  if (mode == Mode::traced) return std::nullopt;
  std::vector<Address> places = mode == Mode::paused ? gate.starts : gate.stops;
  places.insert(places.end(), gate.snapshots.begin(), gate.snapshots.end());
  if (mode == Mode::outside_filter) {
    for (const auto* ranges : {&gate.filters, &gate.stop_ranges}) {
      if (!ranges->empty() && (!ranges_are_functions_ || frames_open)) return std::nullopt;
      for (const AddressRange& range : *ranges) places.push_back(range.first);
    }
  }
  if (places.size() > Breakpoints::per_thread) return std::nullopt;
  return places;
}

// Frames that were entered before the attach or the fork, or while tracing was paused, are known
// only by their return addresses.
bool Coasting::stack_is_clear(Address stack_pointer) const {
  constexpr std::size_t largest_stack = 8 << 20;
  const pt::Gate& gate = thread_.trace->gate();
  Address end = stack_pointer;
  for (const MemoryRegion& region : memory_regions(thread_.task.tid)) {
    if (region.start <= stack_pointer && stack_pointer < region.end) end = region.end;
  }
  if (end - stack_pointer > largest_stack) return false;
  const auto stack = read_memory(thread_.task.tid, stack_pointer, end - stack_pointer);
  for (std::size_t at = 0; at + 8 <= stack.size(); at += 8) {
    const auto word = load<Address>(&stack[at]);
    for (const auto* ranges : {&gate.filters, &gate.stop_ranges}) {
      for (const AddressRange& range : *ranges) {
        if (word > range.first && word <= range.last) return false;
      }
    }
  }
  return true;
}

bool Coasting::consider(Mode mode, bool frames_open) {
  wanted_ = Clock::now() >= not_before_ && places(mode, frames_open);
  return wanted_;
}

bool Coasting::begin(const Registers& registers, Mode mode, bool frames_open) {
  // The first look, at a new stack, cannot be misled by what dead frames have left there.
  if (ever_paused_ && !armed_) stack_was_clear_ = false;
  const bool is_new = window_start_ == Clock::time_point();
  if (!stack_was_clear_ && mode == Mode::outside_filter && (wanted_ || is_new)) {
    stack_was_clear_ = stack_is_clear(registers.rsp);
  }
  if (is_new) window_start_ = Clock::now();

  const auto addresses = wanted_ ? places(mode, frames_open) : std::nullopt;
  wanted_ = addresses && std::ranges::find(*addresses, registers.rip) == addresses->end();
  if (wanted_ && ((mode == Mode::outside_filter && !stack_was_clear_) ||
                  (addresses != armed_ && !breakpoints_.set(thread_.tracee, *addresses)))) {
    wanted_ = false;
    not_before_ = Clock::now() + pause_after_failure;
  }
  if (!wanted_) {
    disarm();
    return false;
  }
  armed_ = addresses;
  trap_.unblock(thread_.tracee);
  return true;
}

void Coasting::end(const Registers& registers) {
  trap_.restore(thread_.tracee);
  const auto now = Clock::now();
  if (now - window_start_ > stop_window) {
    window_start_ = now;
    stops_in_window_ = 0;
    stop_cost_ = most_for_a_stop;
  }
  stop_cost_ = std::min({stop_cost_, now - std::exchange(last_stop_, now), most_for_a_stop});
  if (++stops_in_window_ * stop_cost_ > stop_window / 3) {
    wanted_ = false;
    not_before_ = now + pause_after_failure;
  }
  // It may be released or stepped next.
  if (!registers.in_syscall() || thread_.leaving) disarm();
}

}  // namespace hwtrace::capture::soft
