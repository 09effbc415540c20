#pragma once

#include <vector>

#include "base/bytes.h"
#include "pt/packet.h"

namespace hwtrace::pt {

// Writes `packet` at `to`, which has room for `max_packet_size` bytes, and returns its end.
// It is the inverse of parse_packet(); `invalid` and `truncated` write nothing.
std::uint8_t* encode(const Packet& packet, std::uint8_t* to);

std::vector<std::uint8_t> encode(std::span<const Packet> packets);

// The shortest TIP, TIP.PGE, TIP.PGD or FUP that gives `ip` after `last_ip`. With `last_ip`
// `no_address` it holds the whole address; with `ip` `no_address`, none.
inline Packet ip_packet(PacketKind kind, Address ip, Address last_ip = no_address) {
  if (ip == no_address) return {.kind = kind, .size = 1};
  const Address changed = ip ^ last_ip;
  if (changed >> 16 == 0) return {.kind = kind, .size = 3, .extra = 1, .value = ip & low_bits(16)};
  if (changed >> 32 == 0) return {.kind = kind, .size = 5, .extra = 2, .value = ip & low_bits(32)};
  const bool sign_extends = static_cast<Address>(static_cast<std::int64_t>(ip << 16) >> 16) == ip;
  if (sign_extends) return {.kind = kind, .size = 7, .extra = 3, .value = ip & low_bits(48)};
  return {.kind = kind, .size = 9, .extra = 6, .value = ip};
}

}  // namespace hwtrace::pt
