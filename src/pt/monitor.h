#pragma once

#include "pt/gate.h"
#include "pt/unit.h"

namespace hwtrace::pt {

// Follows every transfer of one thread or CPU, and tells its Unit of those that a Gate lets
// through, as the filters of a hardware unit do. Give time and state changes to the unit itself.
// While it is enabled and the gate selects nothing, near branches may go to the unit directly too.
class Monitor {
 public:
  // Both outlive the monitor. The gate may change between calls.
  Monitor(Unit& unit, const Gate& gate) : unit_(unit), gate_(&gate) {}

  GateState& state() { return state_; }
  // Called when a snapshot is due, with the unit flushed up to that instruction.
  std::function<void()> on_snapshot;

  // These hold from the next address given on.
  void set_kernel(bool kernel) { in_kernel_ = kernel; }
  void set_cr3(std::uint64_t cr3) { cr3_ = cr3; }
  // False while the thread is not one to trace, or the recorder has turned tracing off.
  void set_wanted(bool wanted) { wanted_ = wanted; }

  // The instruction at `ip` is next, and no branch led there: the thread starts, comes back from
  // an untraced kernel, or runs straight on. In straight-line code only Gate::next_boundary()
  // addresses need it. Call it once for each time the instruction runs, unless it was a `to`.
  void reach(Address ip);
  // A branch ran. `next` is the address after it, and `to` the one that runs next.
  void branch(BranchKind kind, Address next, Address to);
  // An interrupt, fault or VM exit before the instruction at `ip`.
  void interrupt(Address ip, Address to);
  // A system call into a kernel that the source does not see.
  void leave();
  // The same for a signal, a fault or a detach, before the instruction at `ip`.
  void leave_before(Address ip);

 private:
  struct Frame {
    Address return_address = no_address;
    bool timed = false;
  };

  bool admits(Address ip);
  bool in_address_space() const;
  bool at_traced_level() const;
  void trace_branch(BranchKind kind, Address next, Address to);
  void trace_exit(BranchKind kind, Address next, Address to);
  void arrived(Address ip, bool traced);
  void note_interruption(Address ip);
  bool is_snapshot_place(Address ip) const;
  bool ends_slow_call(BranchKind kind, Address next, Address to);
  void take_snapshot(Address ip);

  Unit& unit_;
  const Gate* gate_;
  GateState state_;
  CallTimer timer_;
  std::vector<Frame> frames_;  // only under Gate::slower_than
  Address interrupted_at_ = no_address;
  std::uint64_t cr3_ = 0;
  bool in_kernel_ = false;
  bool wanted_ = true;
  bool stop_written_ = false;
};

}  // namespace hwtrace::pt
