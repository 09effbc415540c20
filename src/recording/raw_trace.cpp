#include <algorithm>

#include "base/fail.h"
#include "pt/sync.h"
#include "recording/readers.h"

namespace hwtrace::recording {

Rope unwrap_ring(Bytes ring, std::optional<std::uint64_t> position, const std::string& name) {
  if (!position) return Rope(ring);
  if (*position > ring.size()) {
    fail_usage("--wrap {} lies past the end of {}, which has {} bytes", *position, name,
               ring.size());
  }
  Rope trace;
  const Bytes older = ring.subspan(*position);
  // A ring that never wrapped still has its zeros there.
  if (std::ranges::any_of(older, [](std::uint8_t byte) { return byte != 0; })) trace.append(older);
  trace.append(ring.first(*position));
  return trace;
}

Stream& add_raw_stream(Recording& recording, Rope bytes, std::int32_t cpu) {
  Stream& stream = recording.streams.emplace_back(Stream{.cpu = cpu, .bytes = std::move(bytes)});
  const auto tsc = pt::read_psb_header(stream.bytes, pt::find_psb(stream.bytes, 0)).tsc;
  stream.timed = tsc.has_value();
  stream.reference = tsc.value_or(0);
  return stream;
}

TickRate rate_of(std::uint64_t ticks_per_second) {
  constexpr std::uint64_t nanoseconds_per_second = 1'000'000'000;
  TickRate rate{.shift = 33};
  do {
    --rate.shift;
    rate.multiplier =
        ((nanoseconds_per_second << rate.shift) + ticks_per_second / 2) / ticks_per_second;
  } while (rate.multiplier >> 32 != 0);
  rate.multiplier = std::max<std::uint64_t>(rate.multiplier, 1);
  return rate;
}

}  // namespace hwtrace::recording
