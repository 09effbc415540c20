#pragma once

#include <cstring>

#include "base/bytes.h"
#include "pt/packet.h"

namespace hwtrace::pt {

inline std::uint64_t little_endian(const std::uint8_t* at, unsigned size) {
  return load<std::uint64_t>(at) & low_bits(8 * size);
}

// The part of parse_packet() that the lexer needs inline: the timing and status packets that every
// trace is full of, where neither errata nor a PEBS block can change their meaning. It gives such a
// packet to `take`, which is then compiled for each kind, and returns whether it was one. It may
// read `max_packet_size` bytes.
template <typename Take>
[[gnu::always_inline]] inline bool parse_plain_packet(const std::uint8_t* at, Take&& take) {
  using enum PacketKind;
  const std::uint8_t* payload = at + 2;
  if (at[0] == 0x02) {
    if (at[1] == 0x03) {
      take({cbr, 4, false, 0, payload[0]});
    } else if (at[1] == 0x23) {
      take({psbend, 2});
    } else if (at[1] == 0x43) {
      take({pip, 8, (payload[0] & 1) != 0, 0, little_endian(payload, 6) >> 1 << 5});
    } else if (at[1] == 0xc8) {
      take({vmcs, 7, false, 0, little_endian(payload, 5) << 12});
    } else if (at[1] == 0x73 && payload[2] == 0 && payload[4] <= 1) {
      take({tma, 7, false, load<std::uint16_t>(payload + 3), little_endian(payload, 2)});
    } else if (std::memcmp(at, psb_pattern.data(), psb_pattern.size()) == 0) {
      take({psb, 16});
    } else {
      return false;
    }
  } else if (at[0] == 0x59) {
    take({mtc, 2, false, 0, at[1]});
  } else if (at[0] == 0x99 && at[1] >> 5 == 0) {
    take({mode_exec, 2, false, 0, at[1] & 7U});
  } else if (at[0] == 0x99 && at[1] >> 5 == 1) {
    take({mode_tsx, 2, false, 0, at[1] & 3U});
  } else if (at[0] == 0x01) {
    take({tip_pgd, 1});
  } else if ((at[0] & 7) == 3) {
    take({cyc, 1, false, 0, std::uint64_t{at[0]} >> 3});
  } else if (at[0] == 0x19) {
    take({tsc, 8, false, 0, little_endian(at + 1, 7)});
  } else {
    return false;
  }
  return true;
}

}  // namespace hwtrace::pt
