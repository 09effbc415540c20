#pragma once

#include <optional>
#include <vector>

#include "hwtrace/read_options.h"

namespace hwtrace::pt {

bool any_contains(const std::vector<AddressRange>& ranges, Address ip);
// In ascending order, with those that touch or overlap made one.
std::vector<AddressRange> joined(std::vector<AddressRange> ranges);

// Which code of one address space is traced, at run-time addresses.
struct Gate {
  bool user = true;
  bool kernel = false;
  std::optional<std::uint64_t> cr3;
  bool filtered = false;  // only `filters` is traced, even while it is empty
  std::vector<AddressRange> filters;
  std::vector<AddressRange> stop_ranges;  // entering one ends the trace for good
  bool waits_for_start = false;           // nothing is traced before one of `starts`
  std::vector<Address> starts;            // the instruction there is traced
  std::vector<Address> stops;             // the one there is not; a start may follow
  std::vector<Address> snapshots;
  Ticks slower_than = 0;  // if set, a snapshot is due when a call of `snapshots` took this long

  // Whether any address matters.
  bool selects() const {
    return filtered || waits_for_start || !stop_ranges.empty() || !stops.empty() ||
           !snapshots.empty();
  }
  bool in_filter(Address ip) const;
  bool in_stop_range(Address ip) const;
  // The lowest address above `ip` where a range begins or ends or a trigger lies, else
  // `no_boundary`. Between two of them, straight-line code is traced or not as a whole.
  Address next_boundary(Address ip) const;
  static constexpr Address no_boundary = ~Address{0};

  // Forgets what lay from `start` up to `end`, when that is unmapped.
  void erase(Address start, Address end);
};

// The triggers that one thread or CPU has passed. A new thread begins with a copy of its parent's.
struct GateState {
  enum class Run : std::uint8_t { initial, started, stopped, ended };
  Run run = Run::initial;

  // Execution has come to `ip`: fires the triggers there, and says whether it is traced.
  bool arrive(const Gate& gate, Address ip);
  // Whether code in the filter is traced now.
  bool running(const Gate& gate) const {
    return run == Run::started || (run == Run::initial && !gate.waits_for_start);
  }
};

// Times one thread's calls of a function, each until its return address is reached.
class CallTimer {
 public:
  void enter(Address return_address, Ticks now);
  // The duration of the innermost call that returns to `ip`, which is then over.
  std::optional<Ticks> leave(Address ip, Ticks now);
  bool idle() const { return calls_.empty(); }

 private:
  struct Call {
    Address return_address;
    Ticks start;
  };
  std::vector<Call> calls_;
};

}  // namespace hwtrace::pt
