#include <algorithm>
#include <cmath>
#include <utility>

#include "base/fail.h"
#include "recording/recording.h"

namespace hwtrace::recording {
namespace {

// From a guest's ticks to the host's nanoseconds; exact at `near`.
TickRate rate_in_guest(TickRate host, const GuestClock& clock, Ticks near) {
  const Nanoseconds anchor = host.to_nanoseconds(clock.host_ticks(near));
  TickRate rate{host.shift, host.multiplier};
  if (clock.scale != 1) {
    int exponent = 0;
    const double per_tick = std::ldexp(static_cast<double>(host.multiplier) / clock.scale,
                                       -static_cast<int>(host.shift));
    std::frexp(per_tick, &exponent);
    rate.shift = std::clamp(32 - exponent, 0, 32);
    rate.multiplier =
        std::max(1LL, std::llround(std::ldexp(per_tick, static_cast<int>(rate.shift))));
  }
  rate.zero = anchor - rate.to_nanoseconds(near);
  return rate;
}

template <typename T, typename Adjust>
void move_items(std::vector<T>& from, std::vector<T>& to, Adjust adjust) {
  for (T& item : from) {
    adjust(item);
    to.push_back(std::move(item));
  }
}

}  // namespace

void add_guest(Recording& host, const GuestFile& file) {
  const GuestClock clock{file.machine, -1, file.tsc_offset, file.tsc_scale};
  host.guest_clocks.push_back(clock);
  if (file.path.empty()) return;
  Recording guest = open(file.path);
  if (!guest.kind.starts_with("perf.data")) {
    fail("{} is {}, but a guest's recording must be a perf.data", file.path, guest.kind);
  }
  const auto adopt = [&](auto& item) {
    item.task.machine = file.machine;
    if (item.time == 0) return;
    const Ticks ticks = guest.rate.ticks_in(item.time - guest.rate.zero);
    item.time = std::min(host.rate.to_nanoseconds(clock.host_ticks(ticks)), end_of_time - 1);
  };
  const auto relabel = [&](auto& item) { item.machine = file.machine; };
  move_items(guest.changes, host.changes, adopt);
  move_items(guest.notes, host.notes, adopt);
  move_items(guest.switches, host.switches, [&](Switch& change) {
    adopt(change);
    change.task.vcpu = std::exchange(change.cpu, -1);
  });
  move_items(guest.streams, host.streams, [&](Stream& stream) {
    relabel(stream);
    stream.time = rate_in_guest(host.rate, clock, stream.reference);
  });
  move_items(guest.build_ids, host.build_ids, relabel);
  move_items(guest.files, host.files, relabel);
  move_items(guest.warnings, host.warnings, [](std::string&) {});
  move_items(guest.paths, host.paths, [](std::string&) {});
  move_items(guest.storage, host.storage, [](const auto&) {});
  host.machines[file.machine] = guest.machines[0];
  host.file_bytes += guest.file_bytes;
  if (!host.streams.empty()) host.why_no_trace.clear();
  host.sort_sideband();
}

}  // namespace hwtrace::recording
