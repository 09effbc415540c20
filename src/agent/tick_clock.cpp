#include "agent/tick_clock.h"

#include <thread>

#include "capture/clock.h"

namespace hwtrace::agent {
namespace {

constexpr Nanoseconds least_baseline = 10'000'000;
constexpr int tries = 8;

}  // namespace

TickClock::TickClock() : newer_(read_both()) {
  std::this_thread::sleep_for(std::chrono::nanoseconds(least_baseline));
  update();
}

// The host can take the vCPU away in any one try, so the quickest counts.
TickClock::Reading TickClock::read_both() {
  Reading best;
  Ticks shortest = ~Ticks{0};
  for (int i = 0; i < tries; ++i) {
    timespec time{};
    const Ticks before = capture::read_ticks();
    clock_gettime(kernel_clock, &time);
    const Ticks took = capture::read_ticks() - before;
    if (took >= shortest) continue;
    shortest = took;
    best = {static_cast<Nanoseconds>(time.tv_sec * 1'000'000'000 + time.tv_nsec),
            before + took / 2};
  }
  return best;
}

Ticks TickClock::update() {
  latest_ = read_both();
  if (older_.ticks == 0 || latest_.time - newer_.time >= least_baseline) {
    older_ = newer_;
    newer_ = latest_;
  }
  return latest_.ticks;
}

Ticks TickClock::to_ticks(Nanoseconds time) const {
  const double rate = static_cast<double>(latest_.ticks - older_.ticks) /
                      static_cast<double>(std::max<Nanoseconds>(latest_.time - older_.time, 1));
  const auto ahead = static_cast<double>(static_cast<std::int64_t>(time - latest_.time));
  return latest_.ticks + static_cast<std::int64_t>(ahead * rate);
}

}  // namespace hwtrace::agent
