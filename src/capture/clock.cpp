#include "capture/clock.h"

#include <chrono>
#include <thread>

namespace hwtrace::capture {
namespace {

struct ClockPair {
  Ticks ticks = 0;
  Nanoseconds time = 0;
};

// The tightest of several tries, since any one may be interrupted.
ClockPair read_both_clocks() {
  ClockPair best;
  Ticks best_spread = ~Ticks{0};
  for (int attempt = 0; attempt < 16; ++attempt) {
    const Ticks before = read_ticks();
    const Nanoseconds time = monotonic_time();
    const Ticks spread = read_ticks() - before;
    if (spread < best_spread) best = {before + spread / 2, time};
    best_spread = std::min(best_spread, spread);
  }
  return best;
}

}  // namespace

Nanoseconds monotonic_time() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

TickRate measure_tick_rate() {
  const ClockPair first = read_both_clocks();
  std::this_thread::sleep_for(std::chrono::milliseconds(1));
  const ClockPair last = read_both_clocks();
  TickRate rate{.shift = 28};  // perf keeps the multiplier in 32 bits
  rate.multiplier =
      (static_cast<__uint128_t>(last.time - first.time) << rate.shift) / (last.ticks - first.ticks);
  rate.zero = last.time - rate.to_nanoseconds(last.ticks);
  return rate;
}

}  // namespace hwtrace::capture
