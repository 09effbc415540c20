#include "pt/clock.h"

#include <algorithm>
#include <utility>

namespace hwtrace::pt {

void Clock::apply_other(PacketKind kind, std::uint64_t value, std::uint32_t extra) {
  switch (kind) {
    case PacketKind::mtc:
      return on_mtc(value << config_.mtc_period);
    case PacketKind::tsc:
      return on_tsc(value);
    case PacketKind::tma:
      return on_tma(value, extra);
    case PacketKind::cbr:
      return on_cbr(value);
    case PacketKind::psb:
      in_psb_ = psb_since_mtc_ = true;
      return;
    case PacketKind::ovf:
      if (!config_.keep_rate_on_overflow) rate_ = 0;
      forget_cycles();
      [[fallthrough]];
    case PacketKind::psbend:
      in_psb_ = false;
      return;
    default:
      return;
  }
}

Ticks Clock::crystal_to_ticks(std::uint64_t crystal) const {
  if (config_.tsc_ctc_denominator == 0) return 0;
  return crystal * config_.tsc_ctc_numerator / config_.tsc_ctc_denominator;
}

void Clock::on_tsc(Ticks tsc) {
  // A TSC outside PSB+ can follow a time in which no cycles were counted.
  if (in_psb_ && !measurement_.ctc && measurement_.tsc != 0 && tsc > measurement_.tsc &&
      measurement_.cycles_since_tsc != 0) {
    rate_ = ((tsc - measurement_.tsc) << rate_shift) / measurement_.cycles_since_tsc;
  }
  measurement_.tsc = tsc;
  measurement_.cycles_since_tsc = 0;
  ticks_ = exact_ = anchor_ = tsc;
  crystal_ = estimated_ = 0;
  ctc_at_cyc_ = ctc_;
  has_tsc_ = awaiting_tma_ = true;
}

void Clock::on_tma(std::uint32_t ctc, std::uint32_t fast_counter) {
  if (!std::exchange(awaiting_tma_, false)) return;
  exact_ = anchor_ -= fast_counter;
  estimated_ += fast_counter;
  cyc_since_mtc_ = estimated_ != 0;
  known_ctc_bits_ = ctc_mask() & 0xffff;
  ctc_at_cyc_ = ctc_ = ctc & known_ctc_bits_;
}

void Clock::on_mtc(std::uint32_t ctc) {
  measure_rate(ctc);
  if (awaiting_tma_) return;
  // Of two values that agree in the bits we know, take the nearer: no lost MTC is assumed.
  crystal_ += (ctc - ctc_) & known_ctc_bits_;
  if (std::exchange(cyc_since_mtc_, false) || known_ctc_bits_ != ctc_mask()) ctc_at_cyc_ = ctc;
  known_ctc_bits_ = ctc_mask();
  ctc_ = ctc;
  estimated_ = 0;
  // From the anchor, so that a ratio with a fraction does not add up rounding errors.
  ticks_ = exact_ = anchor_ + crystal_to_ticks(crystal_);
}

void Clock::on_cbr(std::uint64_t ratio) {
  const bool gives_rate = config_.nominal_ratio != 0 && ratio != 0;
  if (in_psb_ && !gives_rate) return;
  // Starting afresh at each PSB+ makes the times independent of where decoding began.
  rate_ = gives_rate ? (std::uint64_t{config_.nominal_ratio} << rate_shift) / ratio : 0;
  measurement_.ctc.reset();
  if (!in_psb_) forget_cycles();
}

void Clock::measure_rate(std::uint32_t ctc) {
  const bool suspect = std::exchange(psb_since_mtc_, false) && skl168_;
  if (measurement_.ctc && measurement_.cycles_since_ctc == 0) return;
  const std::optional<std::uint32_t> last = std::exchange(measurement_.ctc, ctc);
  const std::uint64_t cycles = std::exchange(measurement_.cycles_since_ctc, 0);
  if (!last) return;
  const std::uint32_t crystal = (ctc - *last) & ctc_mask();
  const Ticks ticks = crystal_to_ticks(crystal);
  if (suspect) {
    // The packet that SKL168 loses is an MTC, or a CYC for a wrap of the 12-bit cycle counter.
    constexpr std::uint64_t nearly_one_wrap = 0xf00;
    const bool lost_mtc = crystal > 1U << config_.mtc_period;
    const bool lost_cyc = config_.mtc_period < 10 && rate_ != 0 &&
                          (cycles + nearly_one_wrap) * rate_ >> rate_shift < ticks;
    if (lost_mtc || lost_cyc) return;
  }
  if (ticks != 0) rate_ = (ticks << rate_shift) / cycles;
}

}  // namespace hwtrace::pt
