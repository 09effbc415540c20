#include "pt/gate.h"

#include <algorithm>

namespace hwtrace::pt {
namespace {

// Calls that never return, as after a longjmp, must not pile up for ever.
constexpr std::size_t max_timed_calls = 4096;

// Keeps the parts of the ranges that lie outside `start` up to `end`.
void cut_out(std::vector<AddressRange>& ranges, Address start, Address end) {
  std::vector<AddressRange> kept;
  for (const AddressRange& range : ranges) {
    if (range.first < start) kept.push_back({range.first, std::min(range.last, start - 1)});
    if (range.last >= end) kept.push_back({std::max(range.first, end), range.last});
  }
  ranges = std::move(kept);
}

}  // namespace

bool any_contains(const std::vector<AddressRange>& ranges, Address ip) {
  return std::ranges::any_of(ranges,
                             [ip](const AddressRange& range) { return range.contains(ip); });
}

std::vector<AddressRange> joined(std::vector<AddressRange> ranges) {
  std::ranges::sort(ranges, {}, &AddressRange::first);
  std::vector<AddressRange> whole;
  for (const AddressRange& range : ranges) {
    if (whole.empty() || range.first > whole.back().last + 1) whole.push_back(range);
    whole.back().last = std::max(whole.back().last, range.last);
  }
  return whole;
}

bool Gate::in_filter(Address ip) const { return !filtered || any_contains(filters, ip); }

bool Gate::in_stop_range(Address ip) const { return any_contains(stop_ranges, ip); }

Address Gate::next_boundary(Address ip) const {
  Address next = no_boundary;
  const auto consider = [&](Address boundary) {
    if (boundary > ip) next = std::min(next, boundary);
  };
  for (const auto* ranges : {&filters, &stop_ranges}) {
    for (const AddressRange& range : *ranges) {
      consider(range.first);
      consider(range.last + 1);
    }
  }
  for (const auto* places : {&starts, &stops, &snapshots}) std::ranges::for_each(*places, consider);
  return next;
}

void Gate::erase(Address start, Address end) {
  if (start >= end) return;
  cut_out(filters, start, end);
  cut_out(stop_ranges, start, end);
  for (auto* places : {&starts, &stops, &snapshots}) {
    std::erase_if(*places, [&](Address place) { return start <= place && place < end; });
  }
}

bool GateState::arrive(const Gate& gate, Address ip) {
  if (run == Run::ended) return false;
  if (std::ranges::contains(gate.starts, ip)) run = Run::started;
  if (std::ranges::contains(gate.stops, ip)) run = Run::stopped;
  if (running(gate) && gate.in_stop_range(ip)) run = Run::ended;
  return running(gate) && gate.in_filter(ip);
}

void CallTimer::enter(Address return_address, Ticks now) {
  if (calls_.size() == max_timed_calls) {
    calls_.erase(calls_.begin(), calls_.begin() + max_timed_calls / 2);
  }
  calls_.push_back({return_address, now});
}

std::optional<Ticks> CallTimer::leave(Address ip, Ticks now) {
  const auto call = std::find_if(calls_.rbegin(), calls_.rend(),
                                 [ip](const Call& open) { return open.return_address == ip; });
  if (call == calls_.rend()) return std::nullopt;
  const Ticks duration = now - call->start;
  calls_.erase(call.base() - 1, calls_.end());
  return duration;
}

}  // namespace hwtrace::pt
