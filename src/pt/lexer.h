#pragma once

#include <array>
#include <bit>

#include "base/rope.h"
#include "pt/packet_reader.h"

namespace hwtrace::pt {

// A packet other than PAD and TNT. If it carries an IP, `value` is the whole address.
struct Token {
  Packet packet;
  std::uint32_t outcomes_before;  // in the batch
  std::uint32_t offset;           // from the batch's start
};

// Up to 56 branch outcomes, the oldest highest, below a 1 that marks their number.
using Outcomes = std::uint64_t;
inline constexpr unsigned max_outcomes = 56;

constexpr unsigned count_of(Outcomes outcomes) { return std::bit_width(outcomes) - 1; }

// A few KiB of trace, as tokens plus one string of all TNT bits. How the unit happened to cut
// the bits into packets, and what it put between them, is gone: equal flow gives equal input.
struct Batch {
  static constexpr std::size_t max_bytes = 4096;

  Outcomes outcomes_at(std::uint32_t position, unsigned count) const {
    const std::uint64_t word = __builtin_bswap64(load<std::uint64_t>(&bits[position / 8]));
    return (word << position % 8 >> 1 | std::uint64_t{1} << 63) >> (63 - count);
  }

  // The last token is a PAD, and stands for the end of the batch.
  Token* tokens() { return reinterpret_cast<Token*>(token_storage.data()); }

  std::uint64_t offset;  // in the trace
  std::array<std::uint8_t, max_bytes + 32> bits;
  // Raw storage, so that a batch touches only the memory that it fills.
  alignas(Token) std::array<std::byte, (max_bytes + 1) * sizeof(Token)> token_storage;
};

// Appends to Batch::bits.
class OutcomeWriter {
 public:
  explicit OutcomeWriter(Batch& batch) : bits_(batch.bits.data()) {}

  // The `count` highest bits of `aligned`, at most 56; the others must be 0.
  void append_aligned(std::uint64_t aligned, unsigned count) {
    const unsigned used = size_ % 8;
    pending_ |= aligned >> used;
    store(bits_ + size_ / 8, __builtin_bswap64(pending_));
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

// Turns trace bytes into batches: common packets with vector instructions, the rest one by one.
class Lexer {
 public:
  struct Request {
    std::uint64_t limit = 0;  // the batch takes no packet that begins here or later
    bool with_cycles = true;  // false leaves out MTC and CYC
    Outcomes carried = 1;     // go before the batch's own
    bool vectors = true;
  };

  Lexer(const Rope& trace, Errata errata) : trace_(trace), parser_(errata) {}

  // `offset` is the start of a packet. A packet that does not end by `end` is dropped.
  void seek(std::uint64_t offset, std::uint64_t end);
  std::uint64_t offset() const { return offset_; }
  bool at_end() const { return offset_ >= end_; }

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
