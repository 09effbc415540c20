// The packets that move the flow. Those that only add events are in packet_events.cpp.

#include "flow/packet_rules.h"

#include "pt/lookahead.h"

namespace hwtrace::flow {

namespace {

using pt::PacketKind;

bool follows_its_instruction(const Event& event) {
  const auto type = static_cast<pt::CfeType>(event.detail);
  return event.kind == EventKind::cpu_event &&
         (type == pt::CfeType::iret || type == pt::CfeType::uiret || type == pt::CfeType::vm_entry);
}

}  // namespace

PacketRules::PacketRules(Follower& follower, const recording::Stream& stream, Resume resume,
                         std::function<void()> on_cpu_change)
    : follower_(follower),
      stream_(stream),
      errata_(pt::errata_of(stream.pt.cpu)),
      resume_(resume),
      on_cpu_change_(std::move(on_cpu_change)),
      event_trace_(stream.pt.event_trace) {}

void PacketRules::apply(const pt::Packet& packet, std::uint64_t offset) {
  offset_ = offset;
  next_offset_ = offset + packet.size;
  if (in_psb_) return on_psb_packet(packet);
  const PacketKind kind = packet.kind;
  if (follower_.need() == Need::deferred_tip && kind != PacketKind::tip &&
      (pt::carries_ip(kind) || kind == PacketKind::psb)) {
    lose({GapReason::mismatch, follower_.ip()});
  }
  if (kind == PacketKind::psb) return on_psb();
  if (state_ == State::until_psb) return;
  if (pt::carries_ip(kind) && kind != PacketKind::tip_pgd && packet.value == no_address) {
    return lose({GapReason::bad_context, follower_.ip()});
  }
  switch (kind) {
    case PacketKind::tip:
      return on_tip(packet.value);
    case PacketKind::tip_pge:
      return on_enable(packet.value);
    case PacketKind::tip_pgd:
      return on_disable(packet.value);
    case PacketKind::fup:
      return on_fup(packet.value);
    case PacketKind::ovf:
      return on_overflow();
    default:
      return on_event_packet(packet);
  }
}

void PacketRules::apply_outcomes(std::uint64_t offset) {
  offset_ = offset;
  if (in_psb_ || disabled() || (following() && pending_.async_from != no_address)) {
    lose({GapReason::bad_context, follower_.ip()});
  }
  if (follower_.need() == Need::deferred_tip) lose({GapReason::mismatch, follower_.ip()});
  if (!following()) return follower_.drop_outcomes();
  if (pending_.any) settle();
  check(follower_.take_outcomes());
}

bool PacketRules::check(Failure failure) {
  if (failure) lose(failure);
  return !failure;
}

void PacketRules::lose(Failure failure) {
  if (state_ == State::in_step || in_psb_) {
    report({.kind = EventKind::gap, .reason = failure.reason, .at = failure.at, .offset = offset_});
  }
  failed_ = following();
  state_ = resume_ == Resume::at_next_psb ? State::until_psb : State::lost;
  in_psb_ = false;
  stopped_at_ = no_address;
  follower_.jump_to(no_address);
  follower_.forget_calls();
  follower_.drop_outcomes();
}

void PacketRules::restart() {
  state_ = State::until_psb;
  in_psb_ = false;
  pending_ = {};
  deferred_.clear();
  stopped_at_ = no_address;
  follower_.jump_to(no_address);
  follower_.forget_calls();
}

void PacketRules::break_trace(GapReason reason, std::uint64_t offset) {
  report_deferred();
  report({.kind = EventKind::gap, .reason = reason, .at = follower_.ip(), .offset = offset});
  restart();
}

void PacketRules::finish() {
  report_deferred();
  follower_.cut_last_hop();
  follower_.flush();
}

void PacketRules::resume_at(Address address) {
  if (state_ == State::until_psb) return;
  state_ = State::in_step;
  follower_.jump_to(address);
  // A gap does not end at an address where it would begin again at once.
  if (follower_.block_at(address) != nullptr) {
    report({.kind = EventKind::enabled, .status = true, .at = address});
  }
}

void PacketRules::settle() {
  report_deferred();
  apply_address_space();
  apply_mode(follower_.ip());
  pending_ = {};
}

void PacketRules::on_tip(Address target) {
  const Address from = pending_.async_from;
  if (disabled()) {
    lose({GapReason::bad_context, no_address});
  } else if (following() && from == no_address) {
    check(follower_.take(follower_.walk().by_tip(target)));
  }
  if (state_ == State::until_psb) return;
  if (pending_.any) {
    report_deferred(from);
    if (from != no_address) report({.kind = EventKind::async_branch, .at = from, .to = target});
    if (following()) follower_.jump_to(target);
    settle();
  }
  if (state_ != State::in_step) resume_at(target);
}

void PacketRules::on_enable(Address target) {
  if (following()) lose({GapReason::bad_context, follower_.ip()});
  if (state_ == State::until_psb) return;
  if (state_ == State::lost && failed_) report({.kind = EventKind::disabled});
  state_ = State::in_step;
  report_deferred();
  apply_address_space();
  report({.kind = EventKind::enabled, .resumed = target == stopped_at_, .at = target});
  apply_mode(target);
  pending_ = {};
  follower_.jump_to(target);
}

void PacketRules::on_disable(Address target) {
  Address from = pending_.async_from;
  if (errata_.skd022 && from != no_address && following()) {
    const PtBlock* block = follower_.block_at(from);
    if (block != nullptr && block->last == from && block->kind == BranchKind::vm_entry)
      from = no_address;
  }
  stopped_at_ = from;
  if (disabled()) {
    lose({GapReason::bad_context, no_address});
  } else if (following() && from == no_address &&
             check(follower_.take(follower_.walk().by_disable(target)))) {
    stopped_at_ = follower_.last_hop().block->end;
  }
  if (state_ == State::until_psb) return;
  // After an overflow this packet only says that tracing is off (errata SKD010 and APL11).
  const bool known = state_ != State::overflowed;
  state_ = State::in_step;
  follower_.jump_to(no_address);
  report_deferred(from);
  if (from == no_address) apply_address_space();
  if (known && from == no_address) report({.kind = EventKind::disabled, .to = target});
  if (from != no_address) report({.kind = EventKind::async_disabled, .at = from, .to = target});
  if (pending_.any) settle();
}

void PacketRules::reach_fup(Address address, Binding binding) {
  if (following()) {
    const Walk& walk = follower_.walk().to_address(address);
    if (errata_.bdm64 && binding == Binding::tsx_abort && walk.failure != GapReason::none) {
      follower_.cut_last_hop();
      return follower_.jump_to(address);
    }
    if (check(follower_.take(walk))) return;
  }
  // Only these FUPs say that tracing is on and that the flow goes on at their address.
  const bool runs_on =
      binding == Binding::interrupt_flag || binding == Binding::tsx || binding == Binding::ptwrite;
  if (state_ != State::in_step && runs_on) resume_at(address);
}

void PacketRules::on_fup(Address address) {
  Binding binding = std::exchange(pending_.binding, Binding::none);
  if (binding == Binding::none && pending_.mode) binding = Binding::interrupt_flag;
  if (binding == Binding::none && state_ == State::overflowed) {
    if (pt::tracing_is_off_after(stream_.bytes, next_offset_)) {  // erratum APL12
      state_ = State::in_step;
      return;
    }
    return resume_at(address);
  }
  if (binding == Binding::none && (disabled() || pending_.async_from != no_address)) {
    if (!stream_.pt.branches) return;
    lose({GapReason::bad_context, follower_.ip()});
  }
  reach_fup(address, binding);
  if (state_ == State::until_psb) return;
  pending_.unanchored = 0;
  if (binding == Binding::none || binding == Binding::tsx_abort) {
    pending_.any = true;
    pending_.async_from = address;
    if (binding == Binding::tsx_abort) report_deferred(address);
    return;
  }
  if (binding == Binding::ptwrite && following()) {
    take_unanchored(follower_.walk().through_ptwrite());
  }
  for (Event& event : deferred_) event.at = address;
  if (!following() || deferred_.empty() || !follows_its_instruction(deferred_.back()))
    report_deferred();
  apply_mode(address);
}

void PacketRules::on_overflow() {
  report_deferred();
  report({.kind = EventKind::gap,
          .reason = GapReason::overflow,
          .at = follower_.ip(),
          .offset = offset_});
  restart();
  follower_.drop_outcomes();
  state_ = State::overflowed;
  follower_.forget_mode();
  isa_.reset();
  interrupt_flag_.reset();
}

void PacketRules::on_psb() {
  in_psb_ = true;
  psb_ = {.cpu = cpu_};
}

void PacketRules::on_psb_packet(const pt::Packet& packet) {
  if (note_psb_state(packet)) return;
  switch (packet.kind) {
    case PacketKind::tsc:
    case PacketKind::tma:
    case PacketKind::corrupt_tma:
    case PacketKind::mtc:
    case PacketKind::cyc:
      return;
    case PacketKind::mnt:
      return on_event_packet(packet);
    case PacketKind::psbend:
      return on_psb_end();
    case PacketKind::ovf:
      on_psb_end();
      return on_overflow();
    default:
      lose({GapReason::bad_context, follower_.ip()});
      if (packet.kind == PacketKind::psb) on_psb();
  }
}

void PacketRules::on_psb_end() {
  in_psb_ = false;
  Address address = stream_.pt.branches ? psb_.ip : no_address;
  const bool was_following = following();
  follower_.forget_calls();  // so that the walk below need not bring them up to date
  if (address != no_address && !was_following &&
      pt::enable_comes_next(stream_.bytes, next_offset_)) {
    address = no_address;  // erratum BDM70
  }
  if (was_following && address == no_address) {
    lose({GapReason::bad_context, follower_.ip()});
  } else if (was_following && psb_.mode && isa_ && pt::isa_of(*psb_.mode) != *isa_) {
    check(follower_.take(follower_.walk().to_address(address)));
    // If two PSB+ disagree with no change between them, either may be the damaged one.
    if (isa_from_psb_) return break_trace(GapReason::mismatch, offset_);
    lose({GapReason::mismatch, address});
  } else if (was_following) {
    check(follower_.take(follower_.walk().to_address(address)));
  }
  // What was waiting when the flow was lost may be damage, and must not reach past this point.
  if (state_ != State::in_step) {
    report_deferred();
    pending_ = {};
  }
  // No return is compressed across a PSB.
  follower_.forget_calls();
  pending_.unanchored = 0;
  set_cpu(psb_.cpu);
  if (psb_.mode) {
    isa_ = pt::isa_of(*psb_.mode);
    isa_from_psb_ = true;
    interrupt_flag_ = pt::interrupt_flag_of(*psb_.mode);
    follower_.set_mode(*psb_.mode);
  }
  if (following()) return;
  state_ = State::in_step;
  if (address != no_address) resume_at(address);
}

}  // namespace hwtrace::flow
