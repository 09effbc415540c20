#pragma once

#include <algorithm>
#include <array>

#include "pt/lexer.h"

namespace hwtrace::flow {

// Counts a batch's outcomes and a stretch's TIP packets together, in their order.
using Moment = std::uint16_t;

// A stretch of a batch with its MTC and CYC packets set aside. Steps then need not end at them, and
// each hop gets its time from the moment of the outcome or TIP that it comes from.
class StampedStretch {
 public:
  // Takes the tokens from `first` on that are stamps or TIPs. time_after(stamp) gives each stamp's
  // time in turn, and the first that reaches `limit` is the last token taken.
  template <typename TimeAfter>
  void fill(const pt::Token* first, Nanoseconds now, Nanoseconds limit, TimeAfter time_after) {
    const std::size_t stamp_count = part_tokens(first);
    std::size_t moment = first->outcomes_before;
    std::size_t tips = scanned_end_ - first - stamp_count;
    const pt::Token* closing = end_ = scanned_end_;
    std::size_t stamp = 0;
    for (times_[0] = now; stamp < stamp_count; ++stamp) {
      const pt::Token& token = first[stamp_places_[stamp]];
      const std::size_t tips_before = stamp_places_[stamp] - stamp;
      times_[stamp + 1] = now = time_after(token);
      if (now >= limit) [[unlikely]] {
        closing = &token;
        end_ = closing + 1;
        tips = tips_before;
        break;
      }
      moment = mark(moment, token.outcomes_before + tips_before, stamp);
    }
    mark(moment, closing->outcomes_before + tips, stamp);
    tips_[tips] = {.kind = pt::PacketKind::pad, .outcomes_before = closing->outcomes_before};
    end_time_ = now;
  }

  // They end with a PAD, as a batch's do.
  const pt::Token* tips() const { return tips_.data(); }
  Nanoseconds time_at(Moment moment) const { return times_[stamps_before_[moment]]; }

  // In the batch: after the last token taken, and after the last that was looked at.
  const pt::Token* end() const { return end_; }
  const pt::Token* scanned_end() const { return scanned_end_; }
  Nanoseconds end_time() const { return end_time_; }

 private:
  static constexpr std::size_t max_tokens = 1024;
  static constexpr std::size_t mark_block = 16;
  static constexpr std::size_t max_moments = 6 * pt::Batch::max_bytes + pt::max_outcomes;

  // Returns the number of stamps. Which comes next is hard to predict, so each token goes both
  // ways.
  std::size_t part_tokens(const pt::Token* first) {
    using enum pt::PacketKind;
    constexpr auto bit = [](pt::PacketKind kind) {
      return std::uint64_t{1} << static_cast<unsigned>(kind);
    };
    std::size_t tips = 0;
    std::size_t place = 0;
    for (; place < max_tokens && (bit(first[place].kind) & (bit(tip) | bit(mtc) | bit(cyc))) != 0;
         ++place) {
      tips_[tips] = first[place];
      stamp_places_[place - tips] = place;
      tips += first[place].kind == tip ? 1 : 0;
    }
    scanned_end_ = first + place;
    return place - tips;
  }

  // Returns `to`, and may write past it.
  std::size_t mark(std::size_t from, std::size_t to, std::uint16_t stamps) {
    do {
      std::fill_n(&stamps_before_[from], mark_block, stamps);
      from += mark_block;
    } while (from < to);
    return to;
  }

  // None is initialised, so that a stream with no stamps touches no memory.
  std::array<pt::Token, max_tokens + 1> tips_;
  std::array<std::uint16_t, max_tokens> stamp_places_;
  std::array<Nanoseconds, max_tokens + 1> times_;
  std::array<std::uint16_t, max_moments + mark_block> stamps_before_;
  const pt::Token* end_ = nullptr;
  const pt::Token* scanned_end_ = nullptr;
  Nanoseconds end_time_ = 0;
};

}  // namespace hwtrace::flow
