#pragma once

#include <optional>

#include "base/rope.h"

namespace hwtrace::pt {

// The offset of the first PSB at or after `from`; the size of the trace if there is none.
std::uint64_t find_psb(const Rope& trace, std::uint64_t from);

// Whether find_psb() from `from` ends below `to`. It reads no further than that.
bool has_psb_between(const Rope& trace, std::uint64_t from, std::uint64_t to);
// The PSB to go on from after bad bytes at `offset`. It can begin before them, where a damaged
// packet has swallowed its start, but not before `floor`.
std::uint64_t find_psb_after_damage(const Rope& trace, std::uint64_t offset, std::uint64_t floor);

// The offset of the last PSB that begins before `before`.
std::optional<std::uint64_t> find_psb_before(const Rope& trace, std::uint64_t before);

// What a PSB+ says.
struct PsbHeader {
  std::optional<Ticks> tsc;  // 56 bits
  bool has_fup = false;      // tracing is on
  bool in_guest = false;
  Address vmcs = no_address;
};

PsbHeader read_psb_header(const Rope& trace, std::uint64_t psb_offset);

// The 64-bit value nearest to `reference` whose low 56 bits are those of a TSC packet.
constexpr Ticks full_tsc(Ticks packet_value, Ticks reference) {
  const std::int64_t distance = static_cast<std::int64_t>((packet_value - reference) << 8) >> 8;
  return reference >> 55 == 0 ? packet_value : reference + distance;
}

}  // namespace hwtrace::pt
