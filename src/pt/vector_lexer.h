#pragma once

#include "pt/lexer.h"

namespace hwtrace::pt {

inline constexpr std::size_t vector_block_bytes = 64;

constexpr bool resets_last_ip(PacketKind kind) {
  return kind == PacketKind::psb || kind == PacketKind::ovf;
}

constexpr bool makes_token(PacketKind kind, bool with_cycles) {
  if (kind == PacketKind::mtc || kind == PacketKind::cyc) return with_cycles;
  return kind > PacketKind::tnt64 && kind != PacketKind::truncated;
}

// Lexes the packets that begin in `bytes`, whole blocks after which `max_packet_size` more bytes
// can be read. Returns where the next packet begins: inside `bytes` if it is one that only the
// scalar lexer knows.
std::size_t lex_with_vectors(Bytes bytes, const Lexer::Request& request, PacketParser parser,
                             Address& last_ip, Batch& batch);

}  // namespace hwtrace::pt
