#include "flow/time_index.h"

#include <algorithm>

#include "pt/clock.h"
#include "pt/packet_reader.h"
#include "pt/sync.h"

namespace hwtrace::flow {
namespace {

constexpr std::uint64_t smallest_psb_period = 2048;

}  // namespace

Ticks TimeIndex::correction(Ticks packet_value, Nanoseconds about, const CpuState& cpu) const {
  const Ticks ticks = cpu.in_guest ? scene_.host_ticks(index_, about, packet_value) : packet_value;
  return pt::full_tsc(ticks & low_bits(56), stream_.reference) - packet_value;
}

std::optional<TimeIndex::Point> TimeIndex::point_from(std::uint64_t offset) const {
  const Rope& trace = stream_.bytes;
  for (offset = pt::find_psb(trace, offset); offset < trace.size();
       offset = pt::find_psb(trace, offset + 1)) {
    const pt::PsbHeader header = pt::read_psb_header(trace, offset);
    if (!header.tsc) continue;
    const Nanoseconds about = stream_.time.to_nanoseconds(stream_.reference);
    const CpuState cpu{.in_guest = header.in_guest, .vmcs = header.vmcs};
    return Point{offset,
                 stream_.time.to_nanoseconds(*header.tsc + correction(*header.tsc, about, cpu))};
  }
  return std::nullopt;
}

// It gallops before it bisects, since the answer is often near.
std::uint64_t TimeIndex::last_before(Nanoseconds time, std::uint64_t offset) const {
  std::uint64_t found = offset;
  std::uint64_t low = offset;                 // unexplored from here
  std::uint64_t high = stream_.bytes.size();  // no PSB from here on is early enough
  for (std::uint64_t stride = 0; low < high; stride = std::max(4 * stride, smallest_psb_period)) {
    const std::uint64_t half = high - low > smallest_psb_period ? (high - low) / 2 : 0;
    stride = std::min(stride, half);
    const std::optional<Point> point = point_from(low + stride);
    if (point && point->offset < high && point->time < time) {
      found = point->offset;
      low = found + 1;
    } else {
      high = low + stride;
    }
  }
  return found;
}

Nanoseconds TimeIndex::end_time() const {
  // An estimate from CYC before the last PSB can have run this far past it.
  constexpr Nanoseconds margin = 1'000'000;
  const auto last_psb = pt::find_psb_before(stream_.bytes, stream_.bytes.size());
  if (!last_psb) return 0;
  const pt::Errata errata = pt::errata_of(stream_.pt.cpu);
  pt::Clock clock(stream_.pt.clock, errata);
  Ticks latest = 0;
  for (pt::PacketReader reader(stream_.bytes, *last_psb, errata); !reader.at_end();) {
    const pt::Packet packet = reader.next();
    if (packet.kind == pt::PacketKind::pip && packet.flag) return end_of_time;
    clock.apply(packet);
    latest = std::max(latest, clock.ticks());
  }
  if (!clock.has_tsc()) return end_of_time;
  const Nanoseconds time = stream_.time.to_nanoseconds(latest + correction(latest, 0, {}));
  return time + std::min(margin, end_of_time - time);
}

}  // namespace hwtrace::flow
