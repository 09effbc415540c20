#include "pt/unit.h"

namespace hwtrace::pt {
namespace {

// More than any two calls write. A chunk is handed over only between calls, so that the padding
// which a file puts after it never falls inside a PSB+ or another group of packets.
constexpr std::size_t chunk_slack = 512;

}  // namespace

Unit::Unit(const UnitConfig& config, Output output)
    : config_(config),
      output_(std::move(output)),
      chunk_(std::make_unique_for_overwrite<std::uint8_t[]>(config.chunk_bytes + chunk_slack)) {
  at_ = chunk_.get();
  set_attention();
}

void Unit::flush() {
  write_pending();
  if (at_ != chunk_.get()) hand_over();
}

void Unit::time(Ticks now) {
  if (now <= now_) return;
  now_ = now;
  if (!timing_) return;
  if (config_.mtc) write_mtc();
  if (config_.cyc) {
    if (now_ - written_time_ >= Ticks{1} << config_.cyc_threshold >> 1 && now_ != written_time_) {
      write_cyc(now_);
    }
  } else if (!config_.mtc) {
    write_tsc();
  }
  if (!enabled_ && psb_due()) psb(no_address);
  make_room();
}

void Unit::enable(Address ip) {
  if (timing_) return;
  if (psb_count_ == 0 || (psb_due() && !config_.psb_on_request)) {
    psb(no_address);
  } else {
    write_tsc();
  }
  timing_ = true;
  enabled_ = config_.branches;
  write_pending_paging();
  if (enabled_) {
    write_mode();
    write_ip(PacketKind::tip_pge, ip);
  }
  make_room();
}

void Unit::disable(Address to) {
  if (enabled_) write_ip(PacketKind::tip_pgd, to);
  enabled_ = timing_ = false;
  make_room();
}

void Unit::disable_before(Address ip) {
  if (enabled_) write_ip(PacketKind::fup, ip);
  disable();
}

void Unit::trace_stop() {
  if (psb_count_ != 0) packet({.kind = PacketKind::stop});
}

void Unit::interrupt(Address ip, Address to) {
  write_ip(PacketKind::fup, ip);
  far_transfer(to);
}

void Unit::overflow(Address resume) {
  if (psb_count_ == 0) psb(no_address);
  write({.kind = PacketKind::ovf});
  forget_returns();
  last_ip_ = no_address;
  timing_ = resume != no_address;
  enabled_ = timing_ && config_.branches;
  write_tsc();
  if (enabled_) write_ip(PacketKind::fup, resume);
  make_room();
}

void Unit::ptwrite(std::uint64_t value, unsigned size, Address ip) {
  write({.kind = PacketKind::ptw, .flag = ip != no_address, .extra = size, .value = value});
  if (ip != no_address) write_ip(PacketKind::fup, ip);
  make_room();
}

void Unit::set_mode(Isa isa) {
  const std::uint64_t bits = isa == Isa::x86_64 ? 1 : isa == Isa::x86_32 ? 2 : 0;
  mode_changed_ |= bits != mode_.value;
  mode_.value = bits;
}

void Unit::set_paging(std::uint64_t cr3, bool in_guest) {
  const Packet paging{.kind = PacketKind::pip, .flag = in_guest, .value = cr3 & ~low_bits(5)};
  if (paging == paging_) return;
  paging_ = paging;
  paging_changed_ = true;
  forget_returns();
}

void Unit::set_vmcs(std::uint64_t address) {
  const Packet vmcs{.kind = PacketKind::vmcs, .value = address};
  vmcs_changed_ |= vmcs != vmcs_;
  vmcs_ = vmcs;
}

void Unit::far_transfer(Address to) {
  write_pending_paging();
  write_mode();
  indirect(to);
}

void Unit::write_paging() {
  write_pending_paging();
  make_room();
}

void Unit::packet(const Packet& packet) {
  write(packet);
  make_room();
}

void Unit::psb(Address ip) {
  // Readers find where two snapshots overlap by the TSCs of their PSBs, so no two may be equal.
  if (psb_count_ != 0 && now_ == last_psb_time_) ++now_;
  last_psb_time_ = now_;
  if (psb_count_++ == 0) written_time_ = now_;
  write_pending();
  last_psb_ = size();
  write({.kind = PacketKind::psb});
  forget_returns();
  last_ip_ = no_address;
  write_tsc();
  if (config_.cyc && !config_.tsc)
    write({.kind = PacketKind::cbr, .value = config_.clock.nominal_ratio});
  // With tracing off, the state goes out with the next TIP.PGE instead.
  paging_changed_ = paging_.kind != PacketKind::invalid;
  vmcs_changed_ = vmcs_.kind != PacketKind::invalid;
  mode_changed_ = true;
  if (enabled_) {
    write_pending_paging();
    write_mode();
    write_ip(PacketKind::fup, ip);
  }
  write({.kind = PacketKind::psbend});
  make_room();
  set_attention();
}

void Unit::write_outcomes(std::uint64_t bits, unsigned count) {
  while (pending_count_ + count >= outcomes_per_store) {
    const unsigned taken = outcomes_per_store - pending_count_;
    count -= taken;
    store(at_, short_tnts(pending_ << taken | bits >> count));
    at_ += 8;
    bits &= (std::uint64_t{1} << count) - 1;
    pending_ = 0;
    pending_count_ = 0;
  }
  pending_ = bits;
  pending_count_ = count;
  make_room();
}

void Unit::write(const Packet& packet) {
  write_pending();
  at_ = encode(packet, at_);
}

void Unit::write_ip(PacketKind kind, Address ip) {
  write(ip_packet(kind, ip, last_ip_));
  if (ip != no_address) last_ip_ = ip;
}

void Unit::write_mode() {
  if (std::exchange(mode_changed_, false)) write(mode_);
}

void Unit::write_pending_paging() {
  if (std::exchange(vmcs_changed_, false)) write(vmcs_);
  if (std::exchange(paging_changed_, false)) write(paging_);
}

void Unit::write_tsc() {
  if (!config_.tsc) return;
  // perf counts cycles from a TSC or an MTC only if a CYC comes right before it.
  if (config_.cyc) write_cyc(now_);
  write({.kind = PacketKind::tsc, .value = now_});
  written_time_ = now_;
  if (config_.mtc) {
    const std::uint64_t crystal = crystal_ticks();
    const auto fast_counter = static_cast<std::uint32_t>(now_ - ticks_of_crystal(crystal));
    write({.kind = PacketKind::tma, .extra = fast_counter, .value = crystal});
    last_mtc_ = crystal >> config_.clock.mtc_period;
  }
  // As after a sleep: decoders then measure the cycle rate anew, not across the missing MTCs.
  if (config_.cyc) write({.kind = PacketKind::cbr, .value = config_.clock.nominal_ratio});
}

void Unit::write_mtc() {
  const unsigned period = config_.clock.mtc_period;
  const std::uint64_t mtc = crystal_ticks() >> period;
  if (mtc == last_mtc_) return;
  // A decoder counts skipped MTCs as far as their 8 bits, and the 16 bits of a TMA, can tell.
  const std::uint64_t countable = std::uint64_t{1} << std::min(8U, 16 - period);
  if (mtc - last_mtc_ >= countable && config_.tsc) return write_tsc();
  if (config_.cyc) write_cyc(std::max(written_time_, ticks_of_crystal(mtc << period)));
  write({.kind = PacketKind::mtc, .value = mtc});
  last_mtc_ = mtc;
}

void Unit::write_cyc(Ticks until) {
  write({.kind = PacketKind::cyc, .value = until - written_time_});
  written_time_ = until;
}

std::uint64_t Unit::crystal_ticks() const {
  const ClockConfig& clock = config_.clock;
  return static_cast<__uint128_t>(now_) * clock.tsc_ctc_denominator / clock.tsc_ctc_numerator;
}

Ticks Unit::ticks_of_crystal(std::uint64_t crystal) const {
  const ClockConfig& clock = config_.clock;
  return static_cast<__uint128_t>(crystal) * clock.tsc_ctc_numerator / clock.tsc_ctc_denominator;
}

void Unit::attend(Address ip) {
  if (psb_due() && !config_.psb_on_request) return psb(ip);
  make_room();
}

void Unit::make_room() {
  if (at_ >= chunk_.get() + config_.chunk_bytes) hand_over();
}

void Unit::hand_over() {
  const Bytes packets(chunk_.get(), at_);
  handed_over_ += packets.size();
  at_ = chunk_.get();
  set_attention();
  output_(packets);
}

void Unit::set_attention() {
  std::uint64_t room = config_.chunk_bytes;
  if (!config_.psb_on_request) {
    const std::uint64_t next_psb = last_psb_ + config_.psb_bytes;
    room = std::min(room, next_psb - std::min(next_psb, handed_over_));
  }
  attention_ = chunk_.get() + room;
}

}  // namespace hwtrace::pt
