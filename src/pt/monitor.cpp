#include "pt/monitor.h"

namespace hwtrace::pt {
namespace {

constexpr std::size_t max_followed_frames = 4096;
constexpr std::uint64_t cr3_variant_bits = 0xfff;  // the PCID, or cache controls

}  // namespace

void Monitor::reach(Address ip) {
  const bool traced = admits(ip);
  if (!traced) {
    if (unit_.enabled()) unit_.forget_returns();
    unit_.disable_before(ip);
  } else if (unit_.enabled()) {
    unit_.reach(ip);
  }
  arrived(ip, traced);
}

void Monitor::branch(BranchKind kind, Address next, Address to) {
  const bool traced = admits(to);
  if (unit_.enabled()) traced ? trace_branch(kind, next, to) : trace_exit(kind, next, to);
  const bool slow = gate_->slower_than != 0 && ends_slow_call(kind, next, to);
  arrived(to, traced);
  if (slow) take_snapshot(to);
}

void Monitor::interrupt(Address ip, Address to) {
  note_interruption(ip);
  const bool traced = admits(to);
  if (!traced) {
    unit_.disable_before(ip);
  } else if (unit_.enabled()) {
    unit_.interrupt(ip, to);
  }
  arrived(to, traced);
}

void Monitor::leave() { unit_.disable(); }

void Monitor::leave_before(Address ip) {
  note_interruption(ip);
  unit_.disable_before(ip);
}

bool Monitor::admits(Address ip) {
  if (!wanted_ || !in_address_space()) return false;
  const bool open = gate_->selects() ? state_.arrive(*gate_, ip) : state_.running(*gate_);
  return open && at_traced_level();
}

bool Monitor::in_address_space() const {
  return !gate_->cr3 || ((*gate_->cr3 ^ cr3_) & ~cr3_variant_bits) == 0;
}

bool Monitor::at_traced_level() const { return in_kernel_ ? gate_->kernel : gate_->user; }

void Monitor::trace_branch(BranchKind kind, Address next, Address to) {
  switch (kind) {
    case BranchKind::conditional:
      unit_.outcome(to != next);
      return unit_.reach(to);
    case BranchKind::call:
      if (to != next) unit_.call(next);
      return unit_.reach(to);
    case BranchKind::none:
    case BranchKind::jump:
      return unit_.reach(to);
    case BranchKind::indirect_call:
      unit_.call(next);
      return unit_.indirect(to);
    case BranchKind::indirect_jump:
      return unit_.indirect(to);
    case BranchKind::ret:
      return unit_.ret(to);
    default:
      return unit_.far_transfer(to);
  }
}

void Monitor::trace_exit(BranchKind kind, Address next, Address to) {
  const bool by_context = !at_traced_level() || !in_address_space();
  // Decoders differ on whether the call or return that leaves a range moves their stack.
  if (!by_context) unit_.forget_returns();
  switch (kind) {
    case BranchKind::conditional:
      unit_.outcome(to != next);
      [[fallthrough]];
    case BranchKind::none:
    case BranchKind::jump:
    case BranchKind::call:
      // Hardware writes a bare TIP.PGD here, which perf can place only if it knows the ranges.
      return unit_.disable_before(to);
    default:
      return unit_.disable(by_context ? no_address : to);
  }
}

void Monitor::arrived(Address ip, bool traced) {
  if (traced && !unit_.enabled()) unit_.enable(ip);
  if (!traced && !unit_.config().branches) unit_.disable();
  if (state_.run == GateState::Run::ended && !std::exchange(stop_written_, true))
    unit_.trace_stop();
  if (!is_snapshot_place(ip)) return;
  if (std::exchange(interrupted_at_, no_address) == ip) return;
  if (gate_->slower_than == 0) return take_snapshot(ip);
  // After a tail call the frame is the caller's, which has the right return address.
  if (!frames_.empty() && !std::exchange(frames_.back().timed, true)) {
    timer_.enter(frames_.back().return_address, unit_.now());
  }
}

// Execution comes back to the instruction, and must not fire its trigger a second time.
void Monitor::note_interruption(Address ip) {
  if (is_snapshot_place(ip)) interrupted_at_ = ip;
}

bool Monitor::is_snapshot_place(Address ip) const {
  return std::ranges::contains(gate_->snapshots, ip) && wanted_ && in_address_space();
}

bool Monitor::ends_slow_call(BranchKind kind, Address next, Address to) {
  if (kind == BranchKind::indirect_call || (kind == BranchKind::call && to != next)) {
    if (frames_.size() == max_followed_frames) {
      frames_.erase(frames_.begin(), frames_.begin() + max_followed_frames / 2);
    }
    frames_.push_back({next});
  }
  if (kind != BranchKind::ret) return false;
  const auto frame = std::find_if(frames_.rbegin(), frames_.rend(),
                                  [to](const Frame& open) { return open.return_address == to; });
  if (frame == frames_.rend()) return false;
  const bool timed = frame->timed;
  frames_.erase(frame.base() - 1, frames_.end());
  return timed && timer_.leave(to, unit_.now()).value_or(0) > gate_->slower_than;
}

// The FUP tells a decoder how far the code ran after the last packet.
void Monitor::take_snapshot(Address ip) {
  const bool was_enabled = unit_.enabled();
  if (was_enabled) unit_.disable_before(ip);
  unit_.flush();
  if (on_snapshot) on_snapshot();
  if (was_enabled) unit_.enable(ip);
}

}  // namespace hwtrace::pt
