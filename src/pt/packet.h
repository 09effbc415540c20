#pragma once

#include <array>
#include <string>
#include <string_view>

#include "base/bytes.h"
#include "hwtrace/types.h"

namespace hwtrace::pt {

// The packets of the Intel SDM, volume 3, "Intel Processor Trace", with their fields in `Packet`.
enum class PacketKind : std::uint8_t {
  pad,
  tnt8,       // value: outcomes, the oldest in bit 0; extra: their number
  tnt64,      // likewise
  tip,        // value: the payload, not yet merged with the last IP; extra: the IPBytes field
  tip_pge,    // likewise
  tip_pgd,    // likewise
  fup,        // likewise
  mode_exec,  // value: bit 0 CS.L, 1 CS.D, 2 IF
  mode_tsx,   // value: bit 0 InTX, 1 TXAbort
  pip,        // value: CR3; flag: NR
  vmcs,       // value: the VMCS address
  tsc,        // value: 56 bits
  tma,        // value: CTC; extra: the fast counter
  mtc,        // value: 8 bits of CTC
  cyc,        // value: cycles
  cbr,        // value: core-to-bus ratio
  psb,
  psbend,
  ovf,
  stop,
  mnt,     // value: payload
  ptw,     // value: payload; extra: its size in bytes, 4 or 8; flag: a FUP follows
  exstop,  // flag: a FUP follows
  mwait,   // value: hints; extra: extensions
  pwre,    // value: C-state in bits 7:4, sub-state in 3:0; flag: hardware-initiated
  pwrx,    // value: last C-state in bits 7:4, deepest in 3:0; extra: wake reason
  bbp,     // value: block type; extra: the size of its items in bytes, 4 or 8
  bip,     // value: payload; extra: item id; flag: the payload has 4 bytes, not 8
  bep,     // flag: a FUP follows
  cfe,     // value: vector; extra: type; flag: a FUP follows
  evd,     // value: payload; extra: type
  trig,  // value: trigger bit vector; extra: bits 15:0 ICNT, 16 ICNTV, 17 MULT; flag: a FUP follows
  corrupt_tma,  // erratum SKZ84: a TMA with wrong fields, and a stray byte
  invalid,      // no such packet
  truncated,    // the trace ends inside it
};

inline constexpr std::size_t max_packet_size = 16;
inline constexpr std::array<std::uint8_t, 16> psb_pattern = {2, 0x82, 2, 0x82, 2, 0x82, 2, 0x82,
                                                             2, 0x82, 2, 0x82, 2, 0x82, 2, 0x82};
inline constexpr std::uint32_t trig_counted = 1 << 16;
inline constexpr std::uint32_t trig_multiple = 1 << 17;
// By the IPBytes field, whose values 5 and 7 are reserved.
inline constexpr std::array<std::uint8_t, 8> ip_payload_sizes = {0, 2, 4, 6, 6, 0, 8, 0};

struct Packet {
  PacketKind kind = PacketKind::invalid;
  std::uint8_t size = 0;  // in bytes; the encoder ignores it
  bool flag = false;
  std::uint32_t extra = 0;
  std::uint64_t value = 0;

  bool operator==(const Packet&) const = default;
};

// The packet at the start of `bytes`. Between BBP and BEP, `block_item_size` is the BBP's item
// size, since a BIP can be told from a TNT by nothing else.
Packet parse_packet(Bytes bytes, unsigned block_item_size = 0);

// The address in a TIP, TIP.PGE, TIP.PGD or FUP; `no_address` if it is suppressed.
constexpr Address packet_address(const Packet& packet, Address last_ip) {
  if (packet.extra == 0) return no_address;
  if (packet.extra == 3) return static_cast<std::int64_t>(packet.value << 16) >> 16;
  return (last_ip & ~low_bits(8 * ip_payload_sizes[packet.extra])) | packet.value;
}

// The kind of the packet that carries an IP and begins with `header`; else `invalid`.
constexpr PacketKind ip_packet_kind(std::uint8_t header) {
  switch (header & 0x1f) {
    case 0x0d:
      return PacketKind::tip;
    case 0x11:
      return PacketKind::tip_pge;
    case 0x01:
      return PacketKind::tip_pgd;
    case 0x1d:
      return PacketKind::fup;
    default:
      return PacketKind::invalid;
  }
}

constexpr bool carries_ip(PacketKind kind) {
  return kind >= PacketKind::tip && kind <= PacketKind::fup;
}

constexpr bool carries_time(PacketKind kind) {
  return kind >= PacketKind::tsc && kind <= PacketKind::cbr;
}

// It can be part of a PSB+, and does not move the flow.
constexpr bool is_status(PacketKind kind) {
  return (kind >= PacketKind::mode_exec && kind <= PacketKind::cbr) || kind == PacketKind::pad ||
         kind == PacketKind::mnt || kind == PacketKind::corrupt_tma;
}

// From the value of a MODE.Exec.
constexpr Isa isa_of(std::uint64_t mode) {
  if ((mode & 1) != 0) return Isa::x86_64;
  return (mode & 2) != 0 ? Isa::x86_32 : Isa::x86_16;
}
constexpr bool interrupt_flag_of(std::uint64_t mode) { return (mode & 4) != 0; }

enum class CfeType : std::uint8_t {
  interrupt = 1,
  iret,
  smi,
  rsm,
  sipi,
  init,
  vm_entry,
  vm_exit,
  vm_exit_interrupt,
  shutdown,
  user_interrupt = 12,
  uiret,
  software_interrupt,
  syscall,
};

// "tnt.8", "tip.pge", "mode.exec"...
std::string_view name_of(PacketKind kind);
// For people: "0110" (oldest first, 1 for taken), "7f12a4c01000", "cs.l, if"...
std::string payload_text(const Packet& packet, Address last_ip);

}  // namespace hwtrace::pt
