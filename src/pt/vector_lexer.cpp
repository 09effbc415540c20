// A packet's payload can look like any header, so boundaries seem to need a serial scan. Instead,
// each byte gets the size that a packet would have there, and pointer doubling inside each
// 16-byte lane finds, for every way into the lane, the packets passed and the way out. Only one
// lookup for each lane stays serial, and nothing branches on the data.

#include "pt/vector_lexer.h"

#include <algorithm>

#define HWY_WANT_AVX3_DL
#define HWY_DISABLED_TARGETS (HWY_SSSE3 | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128)
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "pt/vector_lexer.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace hwtrace::pt::HWY_NAMESPACE {

#if HWY_TARGET == HWY_SCALAR

std::size_t lex_blocks(Bytes, const Lexer::Request& request, PacketParser, Address&, Batch& batch) {
  OutcomeWriter outcomes(batch);
  outcomes.append(request.carried);
  *batch.tokens() = {{PacketKind::pad}, outcomes.size(), 0};
  return 0;
}

#else

namespace hn = hwy::HWY_NAMESPACE;

using ByteTag = hn::CappedTag<std::uint8_t, vector_block_bytes>;
using ByteVector = hn::Vec<ByteTag>;
using ByteMask = hn::Mask<ByteTag>;
using Table = std::array<std::uint8_t, 16>;
constexpr ByteTag d8;
constexpr std::size_t lanes = hn::MaxLanes(d8);
constexpr std::size_t max_blocks = Batch::max_bytes / vector_block_bytes;

// What each pass leaves for the next. The masks have a bit for each byte.
struct Scratch {
  alignas(64) std::array<std::uint16_t, Batch::max_bytes / 16> starts;
  alignas(64) std::array<std::uint64_t, max_blocks + 1> tokens;
  alignas(64) std::array<std::uint64_t, max_blocks + 1> long_tnts;
  // For each 8 bytes: their outcomes, from bit 63 down, and how many came before them.
  alignas(64) std::array<std::uint64_t, Batch::max_bytes / 8> group_outcomes;
  alignas(64) std::array<std::uint32_t, Batch::max_bytes / 8> outcomes_before_group;
  alignas(64) std::array<std::uint8_t, Batch::max_bytes> outcomes_in_group;  // up to each byte
  alignas(64) std::array<std::uint16_t, Batch::max_bytes + 64> token_offsets;
};

HWY_INLINE ByteVector splat(std::uint8_t value) { return hn::Set(d8, value); }
HWY_INLINE ByteVector high_nibble(ByteVector bytes) { return hn::ShiftRight<4>(bytes); }
HWY_INLINE ByteVector low_nibble(ByteVector bytes) { return hn::And(bytes, splat(15)); }
HWY_INLINE ByteMask matches(ByteVector bytes, std::uint8_t mask, std::uint8_t value) {
  return hn::Eq(hn::And(bytes, splat(mask)), splat(value));
}
HWY_INLINE ByteVector lookup(const Table& table, ByteVector nibbles) {
  return hn::TableLookupBytes(hn::LoadDup128(d8, table.data()), nibbles);
}

// The size of the packet that would begin at each byte. It is a guess for rare packets, which
// size_was_right() checks.
HWY_INLINE ByteVector packet_sizes(const std::uint8_t* at) {
  alignas(16) static constexpr Table ip_sizes = {1, 1, 3, 3, 5, 5, 7, 7, 7, 7, 1, 1, 9, 9, 1, 1};
  alignas(16) static constexpr Table x9_sizes = {1, 8, 1, 1, 1, 2, 1, 1, 1, 2, 1, 1, 1, 3, 1, 1};
  alignas(16) static constexpr Table extended_sizes = {4,  6, 2, 10, 8, 11, 2, 7,
                                                       16, 6, 8, 10, 7, 1,  2, 2};
  const ByteVector first = hn::LoadU(d8, at);
  const ByteVector second = hn::LoadU(d8, at + 1);
  const ByteVector high = high_nibble(first);
  ByteVector sizes = hn::IfThenElse(matches(first, 3, 1), lookup(ip_sizes, high), splat(1));
  sizes = hn::IfThenElse(matches(first, 15, 9), lookup(x9_sizes, high), sizes);
  sizes = hn::IfThenElse(matches(first, 7, 7), hn::Add(hn::And(second, splat(1)), splat(2)), sizes);
  return hn::IfThenElse(hn::Eq(first, splat(2)), lookup(extended_sizes, high_nibble(second)),
                        sizes);
}

// Fills `starts`, and returns by how much the last packet overhangs.
HWY_INLINE std::size_t find_starts(Bytes bytes, Scratch& scratch) {
  // With this bias, a position past its lane has bit 7 set, which makes a lookup give 0.
  constexpr std::uint8_t bias = 0x70;
  alignas(16) static constexpr Table first_half = {1, 2, 4, 8, 16, 32, 64, 128};
  alignas(16) static constexpr Table second_half = {0, 0, 0, 0, 0,  0,  0,  0,
                                                    1, 2, 4, 8, 16, 32, 64, 128};
  const ByteVector positions = hn::Add(low_nibble(hn::Iota(d8, 0)), splat(bias));
  alignas(64) std::array<std::uint8_t, Batch::max_bytes> exits, passed_low, passed_high;

  for (std::size_t at = 0; at < bytes.size(); at += lanes) {
    ByteVector next = hn::Add(positions, packet_sizes(&bytes[at]));
    ByteVector low = hn::LoadDup128(d8, first_half.data());
    ByteVector high = hn::LoadDup128(d8, second_half.data());
#pragma GCC unroll 4
    for (int doubling = 0; doubling < 4; ++doubling) {
      // x86 ignores bits 6:4 of an index by itself.
      const ByteVector index = HWY_ARCH_X86 ? next : hn::And(next, splat(0x8f));
      low = hn::Or(low, hn::TableLookupBytesOr0(low, index));
      high = hn::Or(high, hn::TableLookupBytesOr0(high, index));
      next = hn::Max(next, hn::TableLookupBytesOr0(next, index));
    }
    hn::Store(low_nibble(next), d8, &exits[at]);
    hn::Store(low, d8, &passed_low[at]);
    hn::Store(high, d8, &passed_high[at]);
  }

  std::size_t entry = 0;
#pragma GCC unroll 4
  for (std::size_t lane = 0; lane < bytes.size(); lane += 16) {
    scratch.starts[lane / 16] = (&passed_low[lane])[entry] | (&passed_high[lane])[entry] << 8;
    entry = (&exits[lane])[entry];
  }
  return entry;
}

// Joins the outcomes of the short TNTs in each 8 bytes. Other bytes of `tnts` are 0.
HWY_INLINE void join_outcomes(ByteVector tnts, std::size_t at, Scratch& scratch) {
  alignas(16) static constexpr Table low_counts = {0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 2, 2, 2, 2, 2, 2};
  alignas(16) static constexpr Table high_counts = {0, 3, 4, 4, 5, 5, 5, 5, 6, 6, 6, 6, 6, 6, 6, 6};
  alignas(16) static constexpr Table powers = {1, 2, 4, 8, 16, 32, 64};
  const hn::Repartition<std::uint16_t, ByteTag> d16;
  const hn::Repartition<std::uint32_t, ByteTag> d32;
  const hn::Repartition<std::uint64_t, ByteTag> d64;

  const ByteVector counts =
      hn::Max(lookup(low_counts, low_nibble(tnts)), lookup(high_counts, high_nibble(tnts)));
  const ByteVector power = lookup(powers, counts);
  const auto ones = hn::BitCast(d16, hn::SaturatedSub(hn::ShiftRight<1>(tnts), power));
  const auto twos = hn::BitCast(d32, hn::Add(hn::Mul(hn::And(ones, hn::Set(d16, 0xff)),
                                                     hn::ShiftRight<8>(hn::BitCast(d16, power))),
                                             hn::ShiftRight<8>(ones)));

  const auto counts1 = hn::BitCast(d64, counts);
  const auto counts2 = hn::Add(counts1, hn::ShiftLeft<8>(counts1));
  const auto counts4 = hn::Add(counts2, hn::ShiftLeft<16>(counts2));
  const auto counts8 = hn::Add(counts4, hn::ShiftLeft<32>(counts4));
  const auto fours = hn::BitCast(d64, hn::Or(hn::Shl(hn::And(twos, hn::Set(d32, 0xffff)),
                                                     hn::ShiftRight<24>(hn::BitCast(d32, counts2))),
                                             hn::ShiftRight<16>(twos)));
  const auto eights =
      hn::Or(hn::Shl(hn::And(fours, hn::Set(d64, 0xffffffff)), hn::ShiftRight<56>(counts4)),
             hn::ShiftRight<32>(fours));
  const auto to_top = hn::Sub(hn::Set(d64, 63), hn::ShiftRight<56>(counts8));
  hn::Store(hn::Shl(hn::Add(eights, eights), to_top), d64, &scratch.group_outcomes[at / 8]);
  hn::Store(hn::BitCast(d8, counts8), d8, &scratch.outcomes_in_group[at]);
}

// Sorts the packets into short TNTs, long TNTs, tokens and what is skipped.
HWY_INLINE void classify(Bytes bytes, bool with_cycles, Scratch& scratch) {
  const auto mask_at = [](auto& mask, std::size_t at) {
    return reinterpret_cast<std::uint8_t*>(mask.data()) + at / 8;
  };
  for (std::size_t at = 0; at < bytes.size(); at += lanes) {
    const ByteVector first = hn::LoadU(d8, &bytes[at]);
    const ByteVector second = hn::LoadU(d8, &bytes[at] + 1);
    const ByteMask starts = hn::LoadMaskBits(d8, mask_at(scratch.starts, at));
    const ByteMask extended = hn::Eq(first, splat(2));
    const ByteMask short_tnt = hn::AndNot(extended, matches(first, 1, 0));  // or PAD
    const ByteMask long_tnt = hn::And(extended, hn::Eq(second, splat(0xa3)));
    ByteMask no_token = hn::Or(short_tnt, long_tnt);
    if (!with_cycles) {
      // A CYC of four bytes or more, or one that SKD007 may have cut, needs a closer look.
      const ByteVector third = hn::LoadU(d8, &bytes[at] + 2);
      const ByteMask may_go_on = hn::Or(matches(second, 1, 1), hn::Eq(second, splat(2)));
      const ByteMask unusual =
          hn::And(hn::And(matches(first, 4, 4), may_go_on), matches(third, 1, 1));
      no_token = hn::Or(no_token, hn::AndNot(unusual, matches(first, 3, 3)));
      no_token = hn::Or(no_token, hn::Eq(first, splat(0x59)));
    }
    hn::StoreMaskBits(d8, hn::AndNot(no_token, starts), mask_at(scratch.tokens, at));
    hn::StoreMaskBits(d8, hn::And(long_tnt, starts), mask_at(scratch.long_tnts, at));
    join_outcomes(hn::IfThenElseZero(hn::And(short_tnt, starts), first), at, scratch);
  }
}

// Writes the batch's string of outcomes, and returns its length.
HWY_INLINE std::uint32_t write_outcomes(Bytes bytes, Outcomes carried, Scratch& scratch,
                                        Batch& batch) {
  OutcomeWriter outcomes(batch);
  outcomes.append(carried);
  const auto write_group = [&](std::size_t group) HWY_ATTR {
    scratch.outcomes_before_group[group] = outcomes.size();
    outcomes.append_aligned(scratch.group_outcomes[group],
                            scratch.outcomes_in_group[8 * group + 7]);
  };
  for (std::size_t block = 0; block < bytes.size() / vector_block_bytes; ++block) {
    const std::uint64_t long_tnts = scratch.long_tnts[block];
    if (long_tnts == 0) {
#pragma GCC unroll 8
      for (std::size_t i = 0; i < 8; ++i) write_group(8 * block + i);
      continue;
    }
    // A long TNT has 8 bytes, so it is the last packet to begin in its group.
    for (std::size_t i = 0; i < 8; ++i) {
      write_group(8 * block + i);
      const auto here = static_cast<std::uint8_t>(long_tnts >> 8 * i);
      if (here == 0) continue;
      const std::size_t in_block = 8 * i + std::countr_zero(here);
      const Outcomes payload =
          load<std::uint64_t>(&bytes[vector_block_bytes * block + in_block]) >> 16;
      if (payload != 0) {
        outcomes.append(payload);
      } else {
        scratch.tokens[block] |= std::uint64_t{1} << in_block;  // to be found invalid
      }
    }
  }
  return outcomes.size();
}

// Turns the token masks into a list. Writing more entries than a block has is cheaper than a
// loop whose end cannot be predicted.
HWY_INLINE std::span<const std::uint16_t> list_tokens(std::size_t size, Scratch& scratch) {
  std::uint16_t* list = scratch.token_offsets.data();
  for (std::size_t block = 0; block < size / vector_block_bytes; ++block) {
    std::uint64_t mask = scratch.tokens[block];
    std::uint16_t* out = list;
    list += std::popcount(mask);
    do {
#pragma GCC unroll 12
      for (int i = 0; i < 12; ++i, mask &= mask - 1) {
        *out++ = vector_block_bytes * block + std::countr_zero(mask);
      }
    } while (mask != 0);
  }
  return {scratch.token_offsets.data(), list};
}

// packet_address() without branches, for one header byte.
struct IpRule {
  Packet packet;        // `value`: the bits that stay from the last IP
  std::uint64_t known;  // all ones, unless the IP is suppressed
  std::uint32_t sign_shift;
};

constexpr std::array<IpRule, 256> ip_rules = [] {
  std::array<IpRule, 256> rules{};
  for (unsigned header = 0; header < rules.size(); ++header) {
    const unsigned ip_bytes = header >> 5;
    if (ip_bytes == 5 || ip_bytes == 7) continue;
    Packet packet{ip_packet_kind(header), static_cast<std::uint8_t>(1 + ip_payload_sizes[ip_bytes]),
                  false, ip_bytes};
    packet.value = ip_bytes == 0 ? ~Address{0} : packet_address(packet, ~Address{0});
    rules[header] = {packet, ip_bytes == 0 ? 0 : ~Address{0}, ip_bytes == 3 ? 16U : 0U};
  }
  return rules;
}();

// Whether find_starts() went on at the right place after the packet at `at`.
HWY_INLINE bool size_was_right(const Scratch& scratch, std::size_t at, std::size_t packet_size,
                               std::size_t size, std::size_t overhang) {
  const auto* mask = reinterpret_cast<const std::uint8_t*>(scratch.starts.data());
  const std::uint64_t later =
      load<std::uint32_t>(mask + at / 8) >> at % 8 >> 1 & low_bits(size - at - 1);
  return packet_size == (later != 0 ? std::countr_zero(later) + 1 : size + overhang - at);
}

std::size_t lex_blocks(Bytes bytes, const Lexer::Request& request, PacketParser parser,
                       Address& last_ip, Batch& batch) {
  Scratch scratch;
  const std::size_t overhang = find_starts(bytes, scratch);
  classify(bytes, request.with_cycles, scratch);
  const std::uint32_t outcome_count = write_outcomes(bytes, request.carried, scratch, batch);

  Token end{{PacketKind::pad}, outcome_count, static_cast<std::uint32_t>(bytes.size() + overhang)};
  Token* token = batch.tokens();
  Address ip = last_ip;
  for (const std::uint32_t at : list_tokens(bytes.size(), scratch)) {
    token->outcomes_before = scratch.outcomes_before_group[at / 8] + scratch.outcomes_in_group[at];
    token->offset = at;
    const IpRule& rule = ip_rules[bytes[at]];
    if (HWY_LIKELY(rule.packet.kind != PacketKind::invalid)) {
      const auto payload =
          static_cast<std::int64_t>(load<std::uint64_t>(&bytes[at] + 1) << rule.sign_shift) >>
          rule.sign_shift;
      ip = (ip & rule.packet.value) | (payload & ~rule.packet.value);
      token->packet = rule.packet;
      token++->packet.value = (ip & rule.known) | (no_address & ~rule.known);
      continue;
    }
    token->packet = parser.parse({&bytes[at], max_packet_size});
    if (parser.in_block() ||
        !size_was_right(scratch, at, token->packet.size, bytes.size(), overhang)) {
      end = {{PacketKind::pad}, token->outcomes_before, at};
      break;
    }
    if (resets_last_ip(token->packet.kind)) ip = 0;
    token += makes_token(token->packet.kind, request.with_cycles);
  }
  *token = end;
  last_ip = ip;
  return end.offset;
}

#endif

}  // namespace hwtrace::pt::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace hwtrace::pt {

HWY_EXPORT(lex_blocks);

std::size_t lex_with_vectors(Bytes bytes, const Lexer::Request& request, PacketParser parser,
                             Address& last_ip, Batch& batch) {
  return HWY_DYNAMIC_DISPATCH(lex_blocks)(bytes, request, parser, last_ip, batch);
}

}  // namespace hwtrace::pt
#endif
