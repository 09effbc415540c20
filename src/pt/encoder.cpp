#include "pt/encoder.h"

#include <algorithm>
#include <initializer_list>

namespace hwtrace::pt {
namespace {

constexpr std::uint8_t extended_opcode = 0x02;

// The header bytes, then the `size` lowest bytes of `payload`.
std::uint8_t* put(std::uint8_t* to, std::initializer_list<unsigned> header,
                  std::uint64_t payload = 0, unsigned size = 0) {
  for (const unsigned byte : header) *to++ = static_cast<std::uint8_t>(byte);
  std::memcpy(to, &payload, size);
  return to + size;
}

// The outcomes, oldest highest, below a stop bit.
std::uint64_t marked_outcomes(const Packet& tnt) {
  return std::uint64_t{1} << tnt.extra | reverse_bits(tnt.value, tnt.extra);
}

std::uint8_t* put_ip(std::uint8_t* to, unsigned opcode, const Packet& packet) {
  const unsigned ip_bytes = packet.extra & 7;
  return put(to, {ip_bytes << 5 | opcode}, packet.value, ip_payload_sizes[ip_bytes]);
}

std::uint8_t* put_cyc(std::uint8_t* to, std::uint64_t cycles) {
  std::uint64_t rest = cycles >> 5;
  *to++ = static_cast<std::uint8_t>(cycles << 3 | (rest != 0 ? 7 : 3));
  for (; rest != 0; rest >>= 7) *to++ = static_cast<std::uint8_t>(rest << 1 | (rest > 0x7f));
  return to;
}

std::uint8_t* put_trig(std::uint8_t* to, const Packet& packet) {
  const bool counted = (packet.extra & trig_counted) != 0;
  const bool multiple = (packet.extra & trig_multiple) != 0;
  const unsigned flags = packet.flag << 7 | counted << 6 | multiple << 5;
  return put(to, {0xd9, flags, static_cast<unsigned>(packet.value)}, packet.extra, counted ? 2 : 0);
}

// After the extended opcode.
std::uint8_t* put_extended(std::uint8_t* to, const Packet& packet) {
  using enum PacketKind;
  const std::uint64_t value = packet.value;
  const std::uint64_t extra = packet.extra;
  const unsigned flag = packet.flag ? 0x80 : 0;
  switch (packet.kind) {
    case psbend:
      return put(to, {0x23});
    case ovf:
      return put(to, {0xf3});
    case stop:
      return put(to, {0x83});
    case tnt64:
      return put(to, {0xa3}, marked_outcomes(packet), 6);
    case pip:
      return put(to, {0x43}, value >> 5 << 1 | packet.flag, 6);
    case vmcs:
      return put(to, {0xc8}, value >> 12, 5);
    case cbr:
      return put(to, {0x03}, value & 0xff, 2);
    case tma:
      return put(to, {0x73}, (value & 0xffff) | (extra & 0x1ff) << 24, 5);
    case mnt:
      return put(to, {0xc3, 0x88}, value, 8);
    case ptw:
      return extra == 8 ? put(to, {flag | 0x32}, value, 8) : put(to, {flag | 0x12}, value, 4);
    case exstop:
      return put(to, {flag | 0x62});
    case mwait:
      return put(to, {0xc2}, (value & low_bits(32)) | extra << 32, 8);
    case pwre:
      return put(to, {0x22, flag}, value, 1);
    case pwrx:
      return put(to, {0xa2}, (value & 0xff) | (extra & 0xf) << 8, 5);
    case bbp:
      return put(to, {0x63}, (value & 0x1f) | (extra == 4 ? 0x80 : 0), 1);
    case bep:
      return put(to, {flag | 0x33});
    case cfe:
      return put(to, {0x13, flag | (packet.extra & 0x1f)}, value, 1);
    default:
      return put(to, {0x53, packet.extra & 0x3f}, value, 8);  // EVD
  }
}

}  // namespace

std::uint8_t* encode(const Packet& packet, std::uint8_t* to) {
  using enum PacketKind;
  switch (packet.kind) {
    case invalid:
    case truncated:
      return to;
    case pad:
      return put(to, {0});
    case tnt8:
      return put(to, {}, marked_outcomes(packet) << 1, 1);
    case tip:
      return put_ip(to, 0x0d, packet);
    case tip_pge:
      return put_ip(to, 0x11, packet);
    case tip_pgd:
      return put_ip(to, 0x01, packet);
    case fup:
      return put_ip(to, 0x1d, packet);
    case mode_exec:
      return put(to, {0x99}, packet.value & 7, 1);
    case mode_tsx:
      return put(to, {0x99}, 0x20 | (packet.value & 3), 1);
    case tsc:
      return put(to, {0x19}, packet.value, 7);
    case mtc:
      return put(to, {0x59}, packet.value, 1);
    case cyc:
      return put_cyc(to, packet.value);
    case psb:
      return std::ranges::copy(psb_pattern, to).out;
    case bip:
      return put(to, {packet.extra << 3 | 4}, packet.value, packet.flag ? 4 : 8);
    case trig:
      return put_trig(to, packet);
    default:
      *to = extended_opcode;
      return put_extended(to + 1, packet);
  }
}

std::vector<std::uint8_t> encode(std::span<const Packet> packets) {
  std::vector<std::uint8_t> bytes(packets.size() * max_packet_size);
  std::uint8_t* end = bytes.data();
  for (const Packet& packet : packets) end = encode(packet, end);
  bytes.resize(end - bytes.data());
  return bytes;
}

}  // namespace hwtrace::pt
