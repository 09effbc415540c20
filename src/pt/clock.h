#pragma once

#include <algorithm>
#include <optional>

#include "pt/config.h"
#include "pt/errata.h"
#include "pt/packet.h"

namespace hwtrace::pt {

// Estimates the time stamp counter from TSC, TMA, MTC, CYC and CBR packets (Intel SDM,
// "Tracking Time"). TSC and MTC give exact points; CYC fills the time between them, at a rate
// that CBR gives or that is measured between the exact points.
class Clock {
 public:
  // The rate is in ticks per 256 cycles.
  static constexpr unsigned rate_shift = 8;

  Clock(const ClockConfig& config, Errata errata) : config_(config), skl168_(errata.skl168) {}

  // Takes any packet; also needs PSB, PSBEND and OVF.
  void apply(const Packet& packet) {
    packet.kind == PacketKind::cyc ? on_cyc(packet.value)
                                   : apply_other(packet.kind, packet.value, packet.extra);
  }
  // Call it when MTC or CYC packets were skipped.
  void forget_cycles() { measurement_ = {}; }

  // Before the first TSC packet, ticks count from 0. An MTC can take back what CYC overestimated.
  Ticks ticks() const { return ticks_; }
  bool has_tsc() const { return has_tsc_; }
  std::uint64_t cycle_rate() const { return rate_; }  // 0 if unknown

 private:
  // Cycles counted since the last exact points.
  struct Measurement {
    std::optional<std::uint32_t> ctc;
    std::uint64_t cycles_since_ctc = 0;
    Ticks tsc = 0;
    std::uint64_t cycles_since_tsc = 0;
  };

  void apply_other(PacketKind kind, std::uint64_t value, std::uint32_t extra);
  void on_tsc(Ticks tsc);
  void on_tma(std::uint32_t ctc, std::uint32_t fast_counter);
  void on_mtc(std::uint32_t ctc);
  void on_cyc(std::uint64_t cycles);
  void on_cbr(std::uint64_t ratio);
  void measure_rate(std::uint32_t ctc);
  std::uint32_t ctc_mask() const { return (0x100U << config_.mtc_period) - 1; }
  Ticks crystal_to_ticks(std::uint64_t crystal) const;

  ClockConfig config_;
  bool skl168_;
  bool in_psb_ = false;
  bool psb_since_mtc_ = false;
  bool has_tsc_ = false;
  bool awaiting_tma_ = false;
  Ticks ticks_ = 0;
  Ticks anchor_ = 0;           // the TSC at a crystal edge, from TMA
  std::uint64_t crystal_ = 0;  // crystal ticks from `anchor_` to the last MTC
  Ticks exact_ = 0;            // the TSC at the last MTC, or `anchor_`
  Ticks estimated_ = 0;        // ticks since then
  std::uint32_t ctc_ = 0;      // the crystal counter at `exact_`
  std::uint32_t known_ctc_bits_ = 0;
  std::uint32_t ctc_at_cyc_ = 0;  // at the MTC that the cycle counter started from
  bool cyc_since_mtc_ = false;
  std::uint64_t rate_ = 0;
  Measurement measurement_;
};

inline void Clock::on_cyc(std::uint64_t cycles) {
  measurement_.cycles_since_ctc += cycles;
  measurement_.cycles_since_tsc += cycles;
  cyc_since_mtc_ = true;
  if (rate_ == 0) return;
  if (estimated_ == 0 && ctc_ != ctc_at_cyc_) {
    // Under a CYC threshold the count can span MTC periods, whose time is already added.
    const Ticks added = crystal_to_ticks((ctc_ - ctc_at_cyc_) & ctc_mask());
    cycles -= std::min(cycles, (added << rate_shift) / rate_);
  }
  estimated_ += cycles * rate_ >> rate_shift;
  ticks_ = exact_ + estimated_;
}

}  // namespace hwtrace::pt
