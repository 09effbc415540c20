#pragma once

#include <array>

#include "base/bytes.h"
#include "pt/lexer.h"

namespace hwtrace::pt {

// By header byte, how to read the packets that give an IP, and CYCs of one or two bytes.
struct TokenRules {
  template <typename T>
  using ByHeader = std::array<T, 256>;

  // As a Token begins; 0 for other packets. The first has no CYCs.
  std::array<ByHeader<std::uint16_t>, 2> kind_and_size;
  ByHeader<std::uint8_t> sign_shift;
  ByHeader<std::uint64_t> kept_bits;  // of the last IP
  ByHeader<std::uint8_t> second_cycle_bits;
};

inline constexpr TokenRules token_rules = [] {
  TokenRules rules{};
  const auto beginning = [](PacketKind kind, unsigned size) {
    return static_cast<unsigned>(kind) | size << 8;
  };
  for (unsigned header = 0; header < rules.kept_bits.size(); ++header) {
    const Packet packet{.kind = ip_packet_kind(header), .extra = header >> 5};
    const unsigned payload_size = ip_payload_sizes[packet.extra];
    if ((header & 3) == 3) {
      const bool goes_on = (header & 4) != 0;
      rules.kind_and_size[1][header] = beginning(PacketKind::cyc, goes_on ? 2 : 1);
      rules.kept_bits[header] = ~Address{0};
      rules.second_cycle_bits[header] = goes_on ? 0xff : 0;
    } else if (packet.kind != PacketKind::invalid && payload_size != 0) {
      for (auto& table : rules.kind_and_size)
        table[header] = beginning(packet.kind, 1 + payload_size);
      rules.sign_shift[header] = packet.extra == 3 ? 16 : 0;
      rules.kept_bits[header] = packet_address(packet, ~Address{0});
    }
  }
  return rules;
}();

// What a TokenWriter does for the packets above, with no branch on which it is. Returns false for
// any other.
template <bool WithCycles>
[[gnu::always_inline]] inline bool fill_common_token(const std::uint8_t* at, Address& ip,
                                                     Token& token) {
  const std::size_t header = at[0];
  const std::uint16_t beginning = token_rules.kind_and_size[WithCycles][header];
  const auto rest = load<std::uint64_t>(at + 1);
  const std::uint64_t second = WithCycles ? rest & token_rules.second_cycle_bits[header] : 0;
  constexpr std::uint16_t overflow = 0xf302;  // which can cut a CYC, under erratum SKD007
  if (beginning == 0 || (second & 1) != 0 ||
      (WithCycles && static_cast<std::uint16_t>(rest) == overflow)) [[unlikely]]
    return false;
  const unsigned shift = token_rules.sign_shift[header];
  const Address payload = static_cast<std::int64_t>(rest << shift) >> shift;
  ip = (ip & token_rules.kept_bits[header]) | (payload & ~token_rules.kept_bits[header]);
  const auto is_cyc =
      static_cast<std::uint64_t>(WithCycles ? static_cast<std::int64_t>(header << 62) >> 63 : 0);
  store(&token, beginning);
  token.value = ip ^ ((ip ^ (header >> 3 | second << 4)) & is_cyc);
  return true;
}

}  // namespace hwtrace::pt
