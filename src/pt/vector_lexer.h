#pragma once

#include "pt/lexer.h"

namespace hwtrace::pt {

inline constexpr std::size_t vector_block_bytes = 64;

// Appends to Batch::tokens. The caller sets each token's place in the batch.
struct TokenWriter {
  // Takes any packet but a TNT, and leaves out those that are not wanted.
  [[gnu::always_inline]] void operator()(const Packet& packet) {
    using enum PacketKind;
    if (packet.kind == psb || packet.kind == ovf) last_ip = 0;
    if (packet.kind == pad || packet.kind == truncated ||
        (!with_time && packet.kind >= tsc && packet.kind <= cyc))
      return;
    Token& token = *next++;
    token.kind = packet.kind;
    token.size = packet.size;
    if (carries_ip(packet.kind)) {
      token.value = packet_address(packet, last_ip);
      if (packet.extra != 0) last_ip = token.value;
    } else if (fits_in_token(packet.kind)) {
      token.value = packet.value;
    } else {
      token.value = others++;
      store(&batch.packets[token.value], packet);
    }
  }

  Batch& batch;
  bool with_time = true;
  Address last_ip = 0;
  Token* next = batch.tokens.data();
  std::size_t others = 0;  // in Batch::packets
};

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
