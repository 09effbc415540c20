#pragma once

#include <array>
#include <bit>

#include "base/rope.h"
#include "pt/packet_reader.h"

namespace hwtrace::pt {

constexpr bool fits_in_token(PacketKind kind) {
  return (kind >= PacketKind::tip && kind <= PacketKind::mode_tsx) ||
         (kind >= PacketKind::vmcs && kind <= PacketKind::stop && kind != PacketKind::tma);
}

// A packet other than PAD and TNT.
struct Token {
  PacketKind kind;
  std::uint8_t size;
  std::uint16_t offset;           // from the batch's start
  std::uint32_t outcomes_before;  // in the batch
  // If it carries an IP, the whole address or no_address. Else the packet's value if that is all
  // there is to it, or its index in Batch::packets.
  std::uint64_t value;
};

// Up to 56 branch outcomes, the oldest highest, below a 1 that marks their number.
using Outcomes = std::uint64_t;
inline constexpr unsigned max_outcomes = 56;

constexpr unsigned count_of(Outcomes outcomes) { return std::bit_width(outcomes) - 1; }

// From the `count` highest bits of `word`.
constexpr Outcomes outcomes_of(std::uint64_t word, unsigned count) {
  return (word >> 1 | std::uint64_t{1} << 63) >> (63 - count);
}

// A few KiB of trace, as tokens plus one string of all TNT bits. How the unit happened to cut
// the bits into packets, and what it put between them, is gone: equal flow gives equal input.
struct Batch {
  static constexpr std::size_t max_bytes = 4096;

  // The outcomes from `position` on, from bit 63 down; at least `max_outcomes` of them.
  std::uint64_t word_at(std::size_t position) const {
    return std::byteswap(load<std::uint64_t>(bits.data() + position / 8)) << position % 8;
  }
  Outcomes outcomes_at(std::size_t position, unsigned count) const {
    return outcomes_of(word_at(position), count);
  }

  // How often the `max_outcomes` outcomes at `position` come again right after, up to `most`. It
  // can miss the last time.
  std::size_t repeats_of(std::size_t position, std::size_t most) const {
    const auto word = [first = bits.data() + position / 8](std::size_t number) {
      return load<std::uint64_t>(first + number * (max_outcomes / 8));
    };
    std::size_t count = 0;
    while (count < most && word(count + 1) == word(0)) ++count;
    return count;
  }

  // `value` is the whole address if it carries an IP.
  Packet packet_of(const Token& token) const {
    if (fits_in_token(token.kind)) return {token.kind, token.size, false, 0, token.value};
    return load<Packet>(&packets[token.value]);
  }

  // Ends the tokens with a PAD of value 0.
  static void end_tokens(Token* end, std::size_t offset, std::uint32_t outcomes) {
    *end = {PacketKind::pad, 0, static_cast<std::uint16_t>(offset), outcomes, 0};
  }

  // Nothing is initialised, so that a batch touches only the memory that it fills.
  std::array<std::uint8_t, max_bytes + 32> bits;
  std::uint64_t offset;  // in the trace
  std::array<Token, max_bytes + 1> tokens;
  std::array<std::array<std::byte, sizeof(Packet)>, max_bytes> packets;
};

// Appends to Batch::bits.
class OutcomeWriter {
 public:
  explicit OutcomeWriter(Batch& batch) : bits_(batch.bits.data()) {}

  // The `count` highest bits of `aligned`, at most 56; the others must be 0.
  void append_aligned(std::uint64_t aligned, unsigned count) {
    const unsigned used = size_ % 8;
    pending_ |= aligned >> used;
    store(bits_ + size_ / 8, std::byteswap(pending_));
    pending_ <<= (used + count) & 56;
    size_ += count;
  }
  void append(Outcomes outcomes) {
    append_aligned(outcomes << (63 - count_of(outcomes)) << 1, count_of(outcomes));
  }
  std::uint32_t size() const { return size_; }

 private:
  std::uint8_t* bits_;
  std::uint64_t pending_ = 0;
  std::uint32_t size_ = 0;
};

struct VectorLexer;
// The fastest that this CPU can run, or the one that $HWTRACE_VECTORS names.
const VectorLexer* preferred_vector_lexer();

// Turns trace bytes into batches: common packets with vector instructions, the rest one by one.
class Lexer {
 public:
  struct Request {
    std::uint64_t limit = 0;  // the batch takes no packet that begins here or later
    bool with_time = true;    // false leaves out TSC, TMA, MTC and CYC
    Outcomes carried = 1;     // go before the batch's own
    const VectorLexer* vectors = preferred_vector_lexer();  // null for none
  };

  Lexer(const Rope& trace, Errata errata) : trace_(trace), parser_(errata) {}

  // `offset` is the start of a packet. A packet that does not end by `end` is dropped.
  void seek(std::uint64_t offset, std::uint64_t end);
  std::uint64_t offset() const { return offset_; }
  bool at_end() const { return offset_ >= end_; }

  // Whether it is in the state that a TIP to `target` leaves.
  bool is_as_after(Address target) const { return last_ip_ == target && !parser_.in_block(); }
  // Goes on from that state at `offset`.
  void go_on_after(std::uint64_t offset, Address target);
  // Takes back what comes after `tip`, a TIP or TIP.PGE with an address in the last batch.
  void end_batch_after(const Token& tip, Batch& batch);

  // After an `invalid` token the lexer is at its end.
  void next(const Request& request, Batch& batch);

 private:
  void next_scalar(const Request& request, Batch& batch);

  const Rope& trace_;
  PacketParser parser_;
  std::uint64_t offset_ = 0;
  std::uint64_t end_ = 0;
  std::uint64_t scalar_until_ = 0;
  Address last_ip_ = 0;
};

}  // namespace hwtrace::pt
