#pragma once

#include <ctime>

#include "hwtrace/types.h"

namespace hwtrace::agent {

// Turns the times of the kernel's records into values of the time stamp counter. The kernel offers
// that itself only if it trusts the counter, and in a guest with several vCPUs it often does not.
class TickClock {
 public:
  static constexpr clockid_t kernel_clock = CLOCK_MONOTONIC_RAW;

  TickClock();

  // Compares the clocks again, and returns the counter. Conversion is best near the last two calls.
  Ticks update();
  Ticks to_ticks(Nanoseconds time) const;

 private:
  struct Reading {
    Nanoseconds time = 0;
    Ticks ticks = 0;
  };
  static Reading read_both();

  Reading older_;
  Reading newer_;
  Reading latest_;
};

}  // namespace hwtrace::agent
