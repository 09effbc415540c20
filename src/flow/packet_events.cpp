// The packets that add events to the flow, and change the mode or the address space.

#include "flow/packet_rules.h"

namespace hwtrace::flow {
namespace {

using pt::PacketKind;

// A PEBS record has a few hundred items; nothing else waits in numbers.
constexpr std::size_t max_deferred_events = 4096;

// The types of EVD, as bits.
constexpr std::uint32_t page_fault_data = 1 << 0;
constexpr std::uint32_t vm_exit_data = 1 << 1 | 1 << 2;

Event event_of(EventKind kind, const pt::Packet& packet, std::uint32_t detail = 0) {
  return {.kind = kind, .detail = detail, .value = packet.value};
}

}  // namespace

void PacketRules::defer(const Event& event) {
  if (deferred_.size() == max_deferred_events) report_deferred();
  deferred_.push_back(event);
  pending_.any = true;
}

void PacketRules::report_deferred(Address at) {
  for (Event& event : deferred_) {
    if (event.at == no_address) event.at = at;
    report(event);
  }
  deferred_.clear();
}

void PacketRules::on_event_packet(const pt::Packet& packet) {
  const auto bind_or_report = [&] {
    if (packet.flag) {
      pending_.binding = Binding::event;
      pending_.any = true;
    } else {
      report_deferred();
    }
  };
  switch (packet.kind) {
    case PacketKind::mode_exec:
      pending_.mode = packet.value;
      pending_.any = true;
      return;
    case PacketKind::mode_tsx:
      return on_tsx(packet.value);
    case PacketKind::pip:
      return on_pip(packet);
    case PacketKind::vmcs:
      pending_.vmcs = packet.value;
      pending_.any = true;
      if (!following()) apply_address_space();
      return;
    case PacketKind::cbr:
      if (follower_.set_ratio(packet.value)) report(event_of(EventKind::frequency, packet));
      return;
    case PacketKind::stop:
      return report({.kind = EventKind::trace_stop});
    case PacketKind::mnt:
      return report(event_of(EventKind::maintenance, packet));
    case PacketKind::ptw:
      return on_ptwrite(packet);
    case PacketKind::mwait:
      return defer(event_of(EventKind::mwait, packet, packet.extra));
    case PacketKind::pwre:
      return defer(event_of(EventKind::power_entry, packet, packet.flag));
    case PacketKind::exstop:
      defer({.kind = EventKind::exec_stop});
      return bind_or_report();
    case PacketKind::pwrx:
      defer(event_of(EventKind::power_exit, packet, packet.extra));
      return report_deferred();
    case PacketKind::bbp:
      block_type_ = packet.value;
      return;
    case PacketKind::bip:
      return defer(event_of(EventKind::block_item, packet, block_type_ << 8 | packet.extra));
    case PacketKind::bep:
      return bind_or_report();
    case PacketKind::cfe:
      return on_cpu_event(packet);
    case PacketKind::evd:
      return on_event_data(packet);
    case PacketKind::trig:
      return on_trigger(packet);
    case PacketKind::psbend:
      return lose({GapReason::bad_context, follower_.ip()});
    default:
      return;
  }
}

void PacketRules::on_tsx(std::uint64_t bits) {
  const bool aborted = (bits & 2) != 0;
  const EventKind entered = (bits & 1) != 0 ? EventKind::tsx_begin : EventKind::tsx_commit;
  const Event event{.kind = aborted ? EventKind::tsx_abort : entered};
  // While tracing is off no FUP comes with it.
  if (disabled() && stream_.pt.branches) return report(event);
  defer(event);
  pending_.binding = aborted && !disabled() ? Binding::tsx_abort : Binding::tsx;
}

void PacketRules::take_unanchored(const Walk& walk) {
  pending_.unanchored += follower_.instructions_of(walk);
  pending_.any = true;
  check(follower_.take(walk));
}

// PIP belongs to an asynchronous transfer if one is under way, else to the next write to CR3 or
// far branch.
void PacketRules::on_pip(const pt::Packet& packet) {
  pending_.pip = packet;
  pending_.any = true;
  if (following()) {
    if (pending_.async_from != no_address || follower_.need() != Need::nothing) return;
    const Walk& walk = follower_.walk().through_cr3_write();
    if (walk.hops.empty() && walk.failure == GapReason::none) return;
    take_unanchored(walk);
  }
  if (state_ != State::until_psb) apply_address_space();
}

void PacketRules::on_ptwrite(const pt::Packet& packet) {
  const Event event = event_of(EventKind::ptwrite, packet);
  if (packet.flag) {
    pending_.binding = Binding::ptwrite;
    return defer(event);
  }
  if (following()) take_unanchored(follower_.walk().through_ptwrite());
  report(event);
}

void PacketRules::on_event_data(const pt::Packet& packet) {
  if (packet.extra < 3) pending_.event_data |= 1U << packet.extra;
  if ((pending_.event_data & page_fault_data) != 0 && (pending_.event_data & vm_exit_data) != 0) {
    deferred_.clear();
    return lose({GapReason::bad_context, follower_.ip()});
  }
  defer(event_of(EventKind::event_data, packet, packet.extra));
}

void PacketRules::on_cpu_event(const pt::Packet& packet) {
  const auto type = static_cast<pt::CfeType>(packet.extra);
  std::uint32_t allowed_data = type == pt::CfeType::interrupt ? page_fault_data : 0;
  if (type == pt::CfeType::vm_exit || type == pt::CfeType::vm_exit_interrupt)
    allowed_data = vm_exit_data;
  event_trace_ = true;
  if ((std::exchange(pending_.event_data, 0) & ~allowed_data) != 0) {
    deferred_.clear();
    return lose({GapReason::bad_context, follower_.ip()});
  }
  defer(event_of(EventKind::cpu_event, packet, packet.extra));
  if (packet.flag) {
    pending_.binding = Binding::event;
  } else if (!following()) {
    report_deferred();
  }
}

void PacketRules::on_trigger(const pt::Packet& packet) {
  Event event = event_of(EventKind::trigger, packet, (packet.extra & pt::trig_multiple) != 0);
  if (packet.flag) {
    pending_.binding = Binding::event;
    return defer(event);
  }
  if (following() && (packet.extra & pt::trig_counted) != 0) {
    const std::uint64_t count = packet.extra & 0xffff;
    const std::uint64_t done = std::min(count, std::exchange(pending_.unanchored, 0));
    check(follower_.take(follower_.walk().by_count(count - done)));
    event.at = follower_.ip();
  }
  report(event);
}

void PacketRules::apply_mode(Address at) {
  if (!pending_.mode) return;
  const std::uint64_t mode = *std::exchange(pending_.mode, std::nullopt);
  const Isa isa = pt::isa_of(mode);
  follower_.set_mode(mode);
  if (std::exchange(isa_, isa) != isa) {
    isa_from_psb_ = false;
    report({.kind = EventKind::exec_mode, .at = at, .value = static_cast<std::uint64_t>(isa)});
  }
  // Without Event Trace the bit is always 0, whatever the flag is.
  const bool flag = pt::interrupt_flag_of(mode);
  event_trace_ = event_trace_ || flag;
  if (std::exchange(interrupt_flag_, flag) != flag && event_trace_) {
    report({.kind = EventKind::interrupt_flag, .at = at, .value = flag});
  }
}

void PacketRules::apply_address_space() {
  if (!pending_.pip && !pending_.vmcs) return;
  CpuState cpu = cpu_;
  if (const auto pip = std::exchange(pending_.pip, std::nullopt)) {
    cpu.cr3 = pip->value;
    cpu.in_guest = pip->flag;
    report(event_of(EventKind::paging, *pip, pip->flag));
  }
  if (const auto vmcs = std::exchange(pending_.vmcs, std::nullopt)) {
    cpu.vmcs = *vmcs;
    report({.kind = EventKind::vmcs, .value = *vmcs});
  }
  set_cpu(cpu);
}

void PacketRules::set_cpu(const CpuState& cpu) {
  if (cpu.cr3 == cpu_.cr3 && cpu.in_guest == cpu_.in_guest && cpu.vmcs == cpu_.vmcs) return;
  cpu_ = cpu;
  on_cpu_change_();
}

}  // namespace hwtrace::flow
