#pragma once

#include <algorithm>
#include <array>
#include <functional>
#include <memory>
#include <utility>

#include "pt/config.h"
#include "pt/encoder.h"

namespace hwtrace::pt {

// Plain data, so that it can be sent to another process.
struct UnitConfig {
  bool branches = true;
  bool return_compression = true;
  // With `tsc` alone, each time() is a TSC packet. `mtc` rounds it down to the MTC period, and
  // `cyc` makes it exact again, in fewer bytes.
  bool tsc = true;
  bool mtc = false;
  bool cyc = false;
  ClockConfig clock{
      .mtc_period = 3, .tsc_ctc_numerator = 64, .tsc_ctc_denominator = 1, .nominal_ratio = 32};
  unsigned cyc_threshold = 0;       // n: no CYC until 2^(n-1) cycles have passed
  std::uint32_t psb_bytes = 16384;  // the distance between PSBs
  // For a source that matches returns itself: after the first, only psb() writes a PSB.
  bool psb_on_request = false;
  std::uint32_t chunk_bytes = 512 << 10;  // how much to gather for one call of the output
};

// A software Intel PT unit: what a CPU did goes in, packets come out. It traces all that it is
// told of between enable() and a disable; pt::Monitor puts filters and triggers in front of it.
// One thread at a time may use it. Only the constructor allocates.
//
// Calls marked "enabled" are for that state only, and the inline ones do not check.
class Unit {
 public:
  using Output = std::function<void(Bytes whole_packets)>;

  Unit(const UnitConfig& config, Output output);

  const UnitConfig& config() const { return config_; }
  bool enabled() const { return enabled_; }  // never without UnitConfig::branches
  // Hands over all that is gathered. The destructor does not.
  void flush();

  // What follows happens at `now`, which is held at the last value if it is earlier. Give the time
  // before each enable(), later than the sideband that the code depends on.
  void time(Ticks now);
  Ticks now() const { return now_; }

  void enable(Address ip);  // TIP.PGE
  // The last instruction, which was not a direct jump or call, left what is traced: TIP.PGD.
  // For a system call in a user-only trace `to` stays `no_address`.
  void disable(Address to = no_address);
  // Tracing stops before the instruction at `ip`, for a signal, a fault or a detach: FUP, TIP.PGD.
  void disable_before(Address ip);
  void trace_stop();  // after a disable

  // Enabled. `count` (0 to 64) conditional branches, 1 for taken, the newest in bit 0 and the
  // oldest in bit `count` - 1. Higher bits are 0. A source that matches returns itself passes a
  // matched one as a 1, and any other to indirect().
  void outcomes(std::uint64_t bits, unsigned count) {
    if (pending_count_ + count >= outcomes_per_store) return write_outcomes(bits, count);
    pending_ = pending_ << count | bits;
    pending_count_ += count;
  }
  void outcome(bool taken) { outcomes(taken, 1); }

  // Enabled. An indirect jump or call, or a far transfer that stays in what is traced: TIP.
  void indirect(Address to) {
    write_pending();
    const Packet tip = ip_packet(PacketKind::tip, to, last_ip_);
    at_[0] = static_cast<std::uint8_t>(tip.extra << 5 | 0x0d);
    store(at_ + 1, to);
    at_ += tip.size;
    last_ip_ = to;
    reach(to);
  }

  // Up to 47 outcomes below a leading 1, and the indirect branch that follows them.
  struct Run {
    std::uint64_t outcomes;
    Address to;
  };
  // Enabled, and with `psb_on_request`. As outcomes() and indirect() for each run, but faster.
  // Returns how many it took: it stops at any unusual one, such as an address above 2^47.
  std::size_t indirects(std::span<const Run> runs);

  // Enabled. A near call; an indirect one is call(), then indirect(). Leave out a direct call to
  // the next instruction, as the CPU does.
  void call(Address return_address) {
    returns_[++top_ % returns_.size()] = return_address;
    depth_ = std::min<unsigned>(depth_ + 1, returns_.size());
  }

  // Enabled. A near return.
  void ret(Address to) {
    if (depth_ != 0 && returns_[top_ % returns_.size()] == to && config_.return_compression) {
      --top_;
      --depth_;
      outcomes(1, 1);
      return reach(to);
    }
    // Decoders differ on whether an uncompressed return pops. An empty stack suits them all.
    forget_returns();
    indirect(to);
  }
  void forget_returns() { depth_ = 0; }

  // Enabled. The next instruction is at `ip`. A PSB+ needs an address, so one that is due waits for
  // this call, indirect(), ret() or enable(). Call it now and then in a long run of outcomes.
  void reach(Address ip) {
    if (at_ >= attention_) [[unlikely]]
      attend(ip);
  }

  // Enabled. An interrupt, fault or VM exit before the instruction at `ip`: FUP, TIP.
  void interrupt(Address ip, Address to);
  // Packets were dropped: OVF. The unit is then disabled; `resume` enables it there with a FUP.
  void overflow(Address resume = no_address);
  // Enabled. `size` is 4 or 8. With `ip`, a FUP names the instruction.
  void ptwrite(std::uint64_t value, unsigned size, Address ip = no_address);

  // A change of state goes out with the next indirect(), interrupt() or enable(), so give it just
  // before the transfer that makes it, and use far_transfer() in place of indirect().
  void set_mode(Isa isa);
  void set_paging(std::uint64_t cr3, bool in_guest);  // PIP
  void set_vmcs(std::uint64_t address);
  void far_transfer(Address to);
  // Enabled. Writes a pending PIP or VMCS at once, as a MOV to CR3 or a VMPTRLD does.
  void write_paging();

  // Any other packet, in order with the rest.
  void packet(const Packet& packet);

  bool psb_due() const { return size() - last_psb_ >= config_.psb_bytes; }
  // Writes a PSB+ now; if enabled, the next instruction is at `ip`. No return after it may be
  // compressed unless its call is after it too.
  void psb(Address ip);
  // Of all packets so far.
  std::uint64_t size() const { return handed_over_ + (at_ - chunk_.get()); }

 private:
  static constexpr unsigned outcomes_per_tnt = 6;
  static constexpr unsigned outcomes_per_store = 8 * outcomes_per_tnt;

  // Eight full short TNTs, in memory order, from the 48 lowest bits.
  static std::uint64_t short_tnts(std::uint64_t bits) {
    bits = (bits >> 24 & 0xffffff) | (bits & 0xffffff) << 32;
    bits = (bits >> 12 & 0x00000fff'00000fff) | (bits & 0x00000fff'00000fff) << 16;
    bits = (bits >> 6 & 0x003f003f'003f003f) | (bits & 0x003f003f'003f003f) << 8;
    return bits << 1 | 0x80808080'80808080;
  }

  // Has no branch, since the number of outcomes between two TIPs is hard to predict.
  void write_pending() {
    const unsigned full = pending_count_ * 43 >> 8;  // divides by 6, below 48
    const unsigned rest = pending_count_ - full * outcomes_per_tnt;
    const std::uint64_t bits = pending_;
    const std::uint64_t stop = std::uint64_t{1} << rest;
    std::uint8_t* const at = at_;
    store(at, short_tnts(bits << (outcomes_per_store - pending_count_)));
    at[full] = static_cast<std::uint8_t>(((bits & (stop - 1)) | stop) << 1);
    at_ = at + full + (rest != 0);
    pending_ = 0;
    pending_count_ = 0;
  }

  void write_outcomes(std::uint64_t bits, unsigned count);
  void write(const Packet& packet);
  void write_ip(PacketKind kind, Address ip);
  void write_mode();
  void write_pending_paging();
  void write_tsc();
  void write_mtc();
  void write_cyc(Ticks until);
  std::uint64_t crystal_ticks() const;
  Ticks ticks_of_crystal(std::uint64_t crystal) const;
  void attend(Address ip);
  void make_room();
  void hand_over();
  void set_attention();

  std::uint8_t* at_ = nullptr;
  std::uint8_t* attention_ = nullptr;  // from here on, a PSB is due or the chunk is full
  std::uint64_t pending_ = 0;
  unsigned pending_count_ = 0;
  unsigned top_ = 0;
  unsigned depth_ = 0;
  Address last_ip_ = no_address;
  UnitConfig config_;
  std::array<Address, 64> returns_{};

  Output output_;
  std::unique_ptr<std::uint8_t[]> chunk_;
  std::uint64_t handed_over_ = 0;
  std::uint64_t last_psb_ = 0;
  std::uint64_t psb_count_ = 0;
  bool enabled_ = false;
  bool timing_ = false;  // like `enabled_`, but also without UnitConfig::branches

  Ticks now_ = 0;
  Ticks written_time_ = 0;  // what the packets so far add up to
  Ticks last_psb_time_ = 0;
  std::uint64_t last_mtc_ = 0;

  Packet mode_{.kind = PacketKind::mode_exec, .value = 1};
  Packet paging_;  // `invalid` until it is set
  Packet vmcs_;    // likewise
  bool mode_changed_ = false;
  bool paging_changed_ = false;
  bool vmcs_changed_ = false;
};

}  // namespace hwtrace::pt
