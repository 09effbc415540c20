#pragma once

#include "pt/lexer.h"

namespace hwtrace::pt {

inline constexpr std::size_t vector_block_bytes = 64;

// Fills `token` for any packet but a TNT, and returns whether it is wanted. `others` counts the
// entries of Batch::packets.
[[gnu::always_inline]] inline bool fill_token(const Packet& packet, bool with_time,
                                              Address& last_ip, Token& token, Batch& batch,
                                              std::size_t& others) {
  using enum PacketKind;
  token.kind = packet.kind;
  token.size = packet.size;
  if (carries_ip(packet.kind)) {
    token.value = packet_address(packet, last_ip);
    if (packet.extra != 0) last_ip = token.value;
    return true;
  }
  if (packet.kind == psb || packet.kind == ovf) last_ip = 0;
  if (packet.kind == pad || packet.kind == truncated ||
      (!with_time && packet.kind >= tsc && packet.kind <= cyc))
    return false;
  token.value = packet.value;
  if (!fits_in_token(packet.kind)) {
    token.value = others++;
    store(&batch.packets[token.value], packet);
  }
  return true;
}

// The vector lexer, compiled for one instruction set.
struct VectorLexer {
  std::string_view name;
  // Lexes the packets that begin in `bytes`, whole blocks after which `max_packet_size` more bytes
  // can be read. Returns where the next packet begins: inside `bytes` if it is one that only the
  // scalar lexer knows.
  std::size_t (*lex)(Bytes bytes, const Lexer::Request& request, PacketParser parser,
                     Address& last_ip, Batch& batch);
};

// Those that this CPU can run, the fastest first.
std::span<const VectorLexer> usable_vector_lexers();

}  // namespace hwtrace::pt
