#include "pt/sync.h"

#include <algorithm>
#include <cstring>

#include "pt/packet_reader.h"

namespace hwtrace::pt {
namespace {

constexpr std::size_t psb_size = psb_pattern.size();

const std::uint8_t* search_pattern(Bytes bytes) {
  return static_cast<const std::uint8_t*>(
      ::memmem(bytes.data(), bytes.size(), psb_pattern.data(), psb_size));
}

// Like find_psb(), but for any place that looks like one, and only if it begins before `before`.
std::uint64_t find_pattern(const Rope& trace, std::uint64_t from, std::uint64_t before) {
  while (from < std::min(before, trace.size())) {
    Bytes part = trace.contiguous_at(from);
    std::array<std::uint8_t, 2 * psb_size> seam{};
    if (part.size() < psb_size) part = Bytes(seam).first(trace.copy(from, seam));
    if (part.size() < psb_size) break;
    part = part.first(std::min<std::uint64_t>(part.size(), before - from + psb_size - 1));
    if (const std::uint8_t* found = search_pattern(part)) return from + (found - part.data());
    from += part.size() - psb_size + 1;
  }
  return trace.size();
}

// A payload just before a PSB can end in the same byte pairs. Nothing after one begins so.
std::uint64_t end_of_run(const Rope& trace, std::uint64_t offset, std::uint64_t most = ~0ULL) {
  std::array<std::uint8_t, 2> pair{};
  while (offset < most && trace.copy(offset + psb_size, pair) == 2 && pair[0] == 2 &&
         pair[1] == 0x82)
    offset += 2;
  return offset;
}

}  // namespace

std::uint64_t find_psb(const Rope& trace, std::uint64_t from) {
  return end_of_run(trace, find_pattern(trace, from, trace.size()));
}

bool has_psb_between(const Rope& trace, std::uint64_t from, std::uint64_t to) {
  return end_of_run(trace, find_pattern(trace, from, to), to) < std::min(to, trace.size());
}

std::uint64_t find_psb_after_damage(const Rope& trace, std::uint64_t offset, std::uint64_t floor) {
  return find_psb(trace,
                  std::max(floor, offset - std::min<std::uint64_t>(offset, max_packet_size)));
}

std::optional<std::uint64_t> find_psb_before(const Rope& trace, std::uint64_t before) {
  for (std::uint64_t reach = 4096, end = before; end > 0; reach *= 2) {
    const std::uint64_t begin = end - std::min(end, reach);
    std::optional<std::uint64_t> last;
    for (std::uint64_t at = begin;
         (at = end_of_run(trace, find_pattern(trace, at, end))) < std::min(before, trace.size());
         ++at) {
      last = at;
    }
    if (last) return last;
    end = begin;
  }
  return std::nullopt;
}

PsbHeader read_psb_header(const Rope& trace, std::uint64_t psb_offset) {
  using enum PacketKind;
  PsbHeader header;
  for (PacketReader reader(trace, psb_offset + psb_size); !reader.at_end();) {
    const Packet packet = reader.next();
    if (packet.kind == tsc) {
      header.tsc = packet.value;
    } else if (packet.kind == fup) {
      header.has_fup = true;
    } else if (packet.kind == pip) {
      header.in_guest = packet.flag;
    } else if (packet.kind == vmcs) {
      header.vmcs = packet.value;
    } else if (!is_status(packet.kind)) {
      break;
    }
  }
  return header;
}

}  // namespace hwtrace::pt
