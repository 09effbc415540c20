#include "pt/packet.h"

#include <algorithm>
#include <array>
#include <bit>

#include "pt/plain_packets.h"

namespace hwtrace::pt {
namespace {

// Every parser below may read `max_packet_size` bytes at `at`.

// `marked` holds the outcomes, oldest highest, below a stop bit.
Packet parse_tnt(PacketKind kind, std::uint8_t size, std::uint64_t marked) {
  if (marked == 0) return {};
  const auto count = static_cast<unsigned>(std::bit_width(marked) - 1);
  return {kind, size, false, count, reverse_bits(marked, count)};
}

Packet parse_ip(PacketKind kind, const std::uint8_t* at) {
  const unsigned ip_bytes = at[0] >> 5;
  if (ip_bytes == 5 || ip_bytes == 7) return {};
  const std::uint8_t size = ip_payload_sizes[ip_bytes];
  return {kind, static_cast<std::uint8_t>(1 + size), false, ip_bytes, little_endian(at + 1, size)};
}

Packet parse_cyc(const std::uint8_t* at) {
  Packet packet{.kind = PacketKind::cyc, .size = 1, .value = std::uint64_t{at[0]} >> 3};
  bool more = (at[0] & 4) != 0;
  for (unsigned shift = 5; more; shift += 7) {
    if (shift + 7 > 64) return {};
    const std::uint64_t byte = at[packet.size++];
    packet.value |= byte >> 1 << shift;
    more = (byte & 1) != 0;
  }
  return packet;
}

Packet parse_trig(const std::uint8_t* at) {
  const bool counted = (at[1] & 0x40) != 0;
  std::uint32_t extra = (at[1] & 0x20) != 0 ? trig_multiple : 0;
  if (counted) extra |= trig_counted | load<std::uint16_t>(at + 3);
  return {PacketKind::trig, static_cast<std::uint8_t>(counted ? 5 : 3), at[1] >= 0x80, extra,
          at[2]};
}

Packet parse_extended(const std::uint8_t* at) {
  using enum PacketKind;
  const std::uint8_t* payload = at + 2;
  const bool fup_follows = at[1] >= 0x80;
  switch (at[1]) {
    case 0xf3:
      return {ovf, 2};
    case 0x83:
      return {stop, 2};
    case 0xa3:
      return parse_tnt(tnt64, 8, little_endian(payload, 6));

    case 0xc3:
      return payload[0] == 0x88 ? Packet{mnt, 11, false, 0, little_endian(payload + 1, 8)}
                                : Packet{};
    case 0x12:
    case 0x92:
      return {ptw, 6, fup_follows, 4, little_endian(payload, 4)};
    case 0x32:
    case 0xb2:
      return {ptw, 10, fup_follows, 8, little_endian(payload, 8)};
    case 0x62:
    case 0xe2:
      return {exstop, 2, fup_follows};
    case 0xc2:
      return {mwait, 10, false, load<std::uint32_t>(payload + 4), little_endian(payload, 4)};
    case 0x22:  // Linux reads HW from bit 7, libipt from bit 3; both bits are reserved otherwise.
      return {pwre, 4, (payload[0] & 0x88) != 0, 0, payload[1]};
    case 0xa2:
      return {pwrx, 7, false, payload[1] & 0xfU, payload[0]};
    case 0x63:
      return {bbp, 3, false, payload[0] >= 0x80 ? 4U : 8U, payload[0] & 0x1fU};
    case 0x33:
    case 0xb3:
      return {bep, 2, fup_follows};
    case 0x13:
      return {cfe, 4, payload[0] >= 0x80, payload[0] & 0x1fU, payload[1]};
    case 0x53:
      return {evd, 11, false, payload[0] & 0x3fU, little_endian(payload + 1, 8)};
    default:
      return {};
  }
}

Packet parse_padded(const std::uint8_t* at, unsigned block_item_size) {
  using enum PacketKind;
  const std::uint8_t header = at[0];
  if (header == 0) return {pad, 1};
  if (Packet plain; parse_plain_packet(at, [&](const Packet& packet) { plain = packet; }))
    return plain;
  if (header == 2) return parse_extended(at);
  if (block_item_size != 0 && (header & 7) == 4) {
    return {bip, static_cast<std::uint8_t>(1 + block_item_size), block_item_size == 4,
            std::uint32_t{header} >> 3, little_endian(at + 1, block_item_size)};
  }
  if ((header & 1) == 0) return parse_tnt(tnt8, 1, header >> 1);
  if ((header & 3) == 3) return parse_cyc(at);
  if (const PacketKind kind = ip_packet_kind(header); kind != invalid) return parse_ip(kind, at);
  return header == 0xd9 ? parse_trig(at) : Packet{};
}

}  // namespace

Packet parse_packet(Bytes bytes, unsigned block_item_size) {
  if (bytes.size() >= max_packet_size) return parse_padded(bytes.data(), block_item_size);
  std::array<std::uint8_t, max_packet_size> padded{};
  std::ranges::copy(bytes, padded.begin());
  const Packet packet = parse_padded(padded.data(), block_item_size);
  const bool begins_psb = std::equal(bytes.begin(), bytes.end(), psb_pattern.begin());
  return packet.size > bytes.size() || begins_psb ? Packet{PacketKind::truncated} : packet;
}

}  // namespace hwtrace::pt
