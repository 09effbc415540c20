#pragma once

#include <cstring>
#include <optional>

#include "base/bytes.h"
#include "pt/packet.h"

namespace hwtrace::pt {

inline std::uint64_t little_endian(const std::uint8_t* at, unsigned size) {
  return load<std::uint64_t>(at) & low_bits(8 * size);
}

// The part of parse_packet() that the lexer needs inline: the timing and status packets that every
// trace is full of, where neither errata nor a PEBS block can change their meaning. It may read
// `max_packet_size` bytes.
[[gnu::always_inline]] inline std::optional<Packet> parse_plain_packet(const std::uint8_t* at) {
  using enum PacketKind;
  if ((at[0] & 7) == 3) return Packet{cyc, 1, false, 0, std::uint64_t{at[0]} >> 3};
  if (at[0] == 0x59) return Packet{mtc, 2, false, 0, at[1]};
  if (at[0] == 0x19) return Packet{tsc, 8, false, 0, little_endian(at + 1, 7)};
  if (at[0] == 0x99 && at[1] >> 5 == 0) return Packet{mode_exec, 2, false, 0, at[1] & 7U};
  if (at[0] == 0x99 && at[1] >> 5 == 1) return Packet{mode_tsx, 2, false, 0, at[1] & 3U};
  if (at[0] != 0x02) return std::nullopt;
  const std::uint8_t* payload = at + 2;
  if (at[1] == 0x73 && payload[2] == 0 && payload[4] <= 1) {
    return Packet{tma, 7, false, load<std::uint16_t>(payload + 3), little_endian(payload, 2)};
  }
  if (at[1] == 0x03) return Packet{cbr, 4, false, 0, payload[0]};
  if (at[1] == 0x43)
    return Packet{pip, 8, (payload[0] & 1) != 0, 0, little_endian(payload, 6) >> 1 << 5};
  if (at[1] == 0xc8) return Packet{vmcs, 7, false, 0, little_endian(payload, 5) << 12};
  if (at[1] == 0x23) return Packet{psbend, 2};
  if (std::memcmp(at, psb_pattern.data(), psb_pattern.size()) == 0) return Packet{psb, 16};
  return std::nullopt;
}

}  // namespace hwtrace::pt
