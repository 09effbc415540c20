// A packet's payload can look like any header, so boundaries seem to need a serial scan. Instead,
// each byte gets the size that a packet would have there, and pointer doubling inside each
// 16-byte lane finds, for every way into the lane, the packets passed and the way out. Only one
// lookup for each lane stays serial, and nothing branches on the data.

#include "pt/vector_lexer.h"

#include <algorithm>
#include <cstdlib>
#include <vector>

#include "pt/common_tokens.h"
#include "pt/plain_packets.h"

// Highway 1.0 does not ask for the 512-bit registers that Clang 18 made a feature of their own.
#if !defined(__clang__) || __clang_major__ < 18
#define HWY_WANT_AVX3_DL
#endif
#define HWY_DISABLED_TARGETS \
  (HWY_SSSE3 | HWY_AVX3 | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128)
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "pt/vector_lexer.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace hwtrace::pt::HWY_NAMESPACE {

#if HWY_TARGET != HWY_SCALAR

namespace hn = hwy::HWY_NAMESPACE;

using ByteTag = hn::CappedTag<std::uint8_t, vector_block_bytes>;
using ByteVector = hn::Vec<ByteTag>;
using ByteMask = hn::Mask<ByteTag>;
using Table = std::array<std::uint8_t, 16>;
constexpr ByteTag d8;
constexpr std::size_t lanes = hn::MaxLanes(d8);
constexpr std::size_t max_blocks = Batch::max_bytes / vector_block_bytes;

template <typename T>
using PerByte = std::array<T, Batch::max_bytes + 2 * vector_block_bytes>;

// What each pass leaves for the next.
struct Scratch {
  // From each byte on: the packets that begin in the lane's two halves, and the way out of it.
  alignas(64) PerByte<std::uint8_t> passed_low;
  alignas(64) PerByte<std::uint8_t> passed_high;
  alignas(64) PerByte<std::uint8_t> exits;
  alignas(64) PerByte<std::uint8_t> entries;  // the way into the lane, in each of its bytes
  alignas(64) PerByte<std::uint8_t> tnts;
  alignas(64) PerByte<std::uint16_t> outcomes_before_tnt;
  alignas(64) PerByte<std::uint16_t> token_offsets;
  // Such a block has no `passed_low`, `passed_high` or `exits`, and only its first of `entries`.
  std::array<bool, max_blocks> is_all_outcomes;
  std::array<std::uint64_t, max_blocks> tnt_masks;
  std::array<std::uint64_t, max_blocks> token_masks;
  std::array<std::uint64_t, max_blocks> tnts_through_block;
  std::size_t tnt_count;
  std::size_t token_count;
};

// Not const, or GCC builds each anew, with three instructions, wherever registers are short.
template <typename T, T Value>
alignas(64) [[gnu::visibility("hidden")]] constinit auto repeated = [] {
  std::array<T, vector_block_bytes / sizeof(T)> values{};
  values.fill(Value);
  return values;
}();

template <std::uint8_t Value>
HWY_INLINE ByteVector splat() {
  return hn::Load(d8, repeated<std::uint8_t, Value>.data());
}

HWY_INLINE ByteVector high_nibble(ByteVector bytes) {
  const hn::Repartition<std::uint16_t, ByteTag> d16;
  return hn::And(hn::BitCast(d8, hn::ShiftRight<4>(hn::BitCast(d16, bytes))), splat<15>());
}
HWY_INLINE ByteVector low_nibble(ByteVector bytes) { return hn::And(bytes, splat<15>()); }
template <std::uint8_t Mask, std::uint8_t Value>
HWY_INLINE ByteMask matches(ByteVector bytes) {
  return hn::Eq(hn::And(bytes, splat<Mask>()), splat<Value>());
}
HWY_INLINE ByteVector lookup(const Table& table, ByteVector nibbles) {
  return hn::TableLookupBytes(hn::LoadDup128(d8, table.data()), nibbles);
}

// The size of the packet that would begin at each byte. It is a guess for rare packets, which
// lex_blocks() checks.
HWY_INLINE ByteVector packet_sizes(ByteVector first, ByteVector second) {
  alignas(16) static constexpr Table ip_sizes = {1, 1, 3, 3, 5, 5, 7, 7, 7, 7, 1, 1, 9, 9, 1, 1};
  alignas(16) static constexpr Table x9_sizes = {1, 8, 1, 1, 1, 2, 1, 1, 1, 2, 1, 1, 1, 3, 1, 1};
  alignas(16) static constexpr Table extended_sizes = {4,  6, 2, 10, 8, 11, 2, 7,
                                                       16, 6, 8, 10, 7, 1,  2, 2};
  const ByteVector high = high_nibble(first);
  ByteVector sizes = hn::IfThenElse(matches<3, 1>(first), lookup(ip_sizes, high), splat<1>());
  sizes = hn::IfThenElse(matches<15, 9>(first), lookup(x9_sizes, high), sizes);
  sizes =
      hn::IfThenElse(matches<7, 7>(first), hn::Add(hn::And(second, splat<1>()), splat<2>()), sizes);
  const ByteMask is_mnt = hn::Eq(second, splat<0xc3>());
  const ByteVector extended =
      hn::IfThenElse(is_mnt, splat<11>(), lookup(extended_sizes, high_nibble(second)));
  return hn::IfThenElse(hn::Eq(first, splat<2>()), extended, sizes);
}

HWY_INLINE std::size_t guessed_size(const std::uint8_t* at) {
  return hn::GetLane(packet_sizes(hn::Set(d8, at[0]), hn::Set(d8, at[1])));
}

HWY_INLINE ByteMask is_no_tnt_or_pad(ByteVector first) {
  return hn::Or(hn::TestBit(first, splat<1>()), hn::Eq(first, splat<2>()));
}

// Whether all that can begin in the block is a short TNT or a PAD, as in much of any long loop.
HWY_INLINE bool is_all_outcomes(const std::uint8_t* block) {
  ByteMask others = is_no_tnt_or_pad(hn::LoadU(d8, block));
#pragma GCC unroll 4
  for (std::size_t i = lanes; i < vector_block_bytes; i += lanes)
    others = hn::Or(others, is_no_tnt_or_pad(hn::LoadU(d8, block + i)));
  return hn::AllFalse(d8, others);
}

HWY_INLINE void double_pointers(const std::uint8_t* bytes, std::size_t at, Scratch& scratch) {
  // With this bias, a position past its lane has bit 7 set, which makes a lookup give 0.
  constexpr std::uint8_t bias = 0x70;
  alignas(16) static constexpr Table first_half = {1, 2, 4, 8, 16, 32, 64, 128};
  alignas(16) static constexpr Table second_half = {0, 0, 0, 0, 0,  0,  0,  0,
                                                    1, 2, 4, 8, 16, 32, 64, 128};
  const ByteVector sizes = packet_sizes(hn::LoadU(d8, bytes + at), hn::LoadU(d8, bytes + at + 1));
  ByteVector next = hn::Add(hn::Add(low_nibble(hn::Iota(d8, 0)), splat<bias>()), sizes);
  ByteVector low = hn::LoadDup128(d8, first_half.data());
  ByteVector high = hn::LoadDup128(d8, second_half.data());
#pragma GCC unroll 4
  for (int doubling = 0; doubling < 4; ++doubling) {
    // x86 ignores bits 6:4 of an index by itself.
    const ByteVector index = HWY_ARCH_X86 ? next : hn::And(next, splat<0x8f>());
    low = hn::Or(low, hn::TableLookupBytesOr0(low, index));
    high = hn::Or(high, hn::TableLookupBytesOr0(high, index));
    next = hn::Max(next, hn::TableLookupBytesOr0(next, index));
  }

  hn::Store(low_nibble(next), d8, &scratch.exits[at]);
  hn::Store(low, d8, &scratch.passed_low[at]);
  hn::Store(high, d8, &scratch.passed_high[at]);
}

// Returns by how much the last packet overhangs. The serial part trails the vector part by a few
// blocks, so that the CPU does both at once.
HWY_INLINE std::size_t find_entries(Bytes bytes, Scratch& scratch) {
  constexpr std::size_t lag = 2 * vector_block_bytes;
  const hn::Full128<std::uint8_t> lane_tag;
  auto entry = hn::Zero(lane_tag);
  for (std::size_t block = 0; block < bytes.size() + lag; block += vector_block_bytes) {
    if (block < bytes.size()) {
      // For the next batch, which is likely to be on another page.
      __builtin_prefetch(bytes.data() + block + Batch::max_bytes, 0, 2);
      const bool is_simple = is_all_outcomes(&bytes[block]);
      scratch.is_all_outcomes[block / vector_block_bytes] = is_simple;
#pragma GCC unroll 4
      for (std::size_t i = 0; !is_simple && i < vector_block_bytes; i += lanes)
        double_pointers(bytes.data(), block + i, scratch);
    }
    if (block < lag) continue;
    const std::uint8_t* exits = &scratch.exits[block - lag];
    std::uint8_t* entries = &scratch.entries[block - lag];
    if (scratch.is_all_outcomes[(block - lag) / vector_block_bytes]) {
      hn::Store(entry, lane_tag, entries);
      entry = hn::Zero(lane_tag);
      continue;
    }
#pragma GCC unroll 4
    for (std::size_t lane = 0; lane < vector_block_bytes; lane += 16) {
      hn::Store(entry, lane_tag, entries + lane);
      entry = hn::TableLookupBytes(hn::Load(lane_tag, exits + lane), entry);
    }
  }
  return hn::GetLane(entry);
}

HWY_INLINE ByteMask packet_starts(std::size_t at, const Scratch& scratch) {
  alignas(16) static constexpr Table bits = {1, 2, 4, 8, 16, 32, 64, 128,
                                             1, 2, 4, 8, 16, 32, 64, 128};
  const ByteVector entry = hn::Load(d8, &scratch.entries[at]);
  const ByteVector low = hn::TableLookupBytes(hn::Load(d8, &scratch.passed_low[at]), entry);
  const ByteVector high = hn::TableLookupBytes(hn::Load(d8, &scratch.passed_high[at]), entry);
  const hn::Repartition<std::uint64_t, ByteTag> d64;
  const auto passed = hn::InterleaveLower(d64, hn::BitCast(d64, low), hn::BitCast(d64, high));
  return hn::TestBit(hn::BitCast(d8, passed), hn::LoadDup128(d8, bits.data()));
}

// CYC, unless it has four bytes or more or SKD007 may have cut it.
HWY_INLINE ByteMask is_plain_cyc(const std::uint8_t* at) {
  const ByteVector first = hn::LoadU(d8, at);
  const ByteVector second = hn::LoadU(d8, at + 1);
  // Bit 0 of each says whether the CYC goes on after that byte.
  const hn::Repartition<std::uint16_t, ByteTag> d16;
  const ByteVector after_first = hn::BitCast(d8, hn::ShiftRight<2>(hn::BitCast(d16, first)));
  const ByteVector third = hn::LoadU(d8, at + 2);
  const ByteMask overflows = hn::And(hn::Eq(second, splat<2>()), hn::Eq(third, splat<0xf3>()));
  const ByteVector unusual =
      hn::And(after_first, hn::Or(hn::And(second, third), hn::VecFromMask(d8, overflows)));
  return matches<3, 3>(hn::AndNot(hn::And(unusual, splat<1>()), first));
}

HWY_INLINE std::uint64_t bits_of(ByteMask mask) {
  std::uint64_t bits = 0;
  hn::StoreMaskBits(d8, mask, reinterpret_cast<std::uint8_t*>(&bits));
  return bits;
}

#if HWY_TARGET == HWY_AVX3_DL

// Both may write a block's worth past what they gather.
HWY_INLINE void gather_bytes(const std::uint8_t* block, std::uint64_t mask, std::uint8_t* to) {
  _mm512_storeu_si512(to, _mm512_maskz_compress_epi8(mask, _mm512_loadu_si512(block)));
}

HWY_INLINE void gather_offsets(std::size_t block, std::uint64_t mask, std::uint16_t* to) {
  const hn::Repartition<std::uint16_t, ByteTag> d16;
  const hn::Half<ByteTag> half;
  const ByteVector offsets{_mm512_maskz_compress_epi8(mask, hn::Iota(d8, 0).raw)};
  hn::StoreU(hn::Add(hn::PromoteTo(d16, hn::LowerHalf(half, offsets)), hn::Set(d16, block)), d16,
             to);
  if (hwy::PopCount(mask) <= 32) return;
  hn::StoreU(hn::Add(hn::PromoteTo(d16, hn::UpperHalf(half, offsets)), hn::Set(d16, block)), d16,
             to + 32);
}

#else

// For each 8-bit mask, the places of its ones.
constexpr auto places_of_ones = [] {
  std::array<std::array<std::uint8_t, 8>, 256> places{};
  for (unsigned mask = 0; mask < places.size(); ++mask) {
    for (unsigned left = mask, i = 0; left != 0; left &= left - 1)
      places[mask][i++] = std::countr_zero(left);
  }
  return places;
}();

HWY_INLINE void gather_bytes(const std::uint8_t* block, const std::uint64_t& mask,
                             std::uint8_t* to) {
  const hn::Full64<std::uint8_t> eight;
#pragma GCC unroll 8
  for (std::size_t i = 0; i < vector_block_bytes; i += 8) {
    const std::size_t ones = bytes_of(mask)[i / 8];
    hn::StoreU(hn::TableLookupBytes(hn::LoadU(eight, block + i),
                                    hn::LoadU(eight, places_of_ones[ones].data())),
               eight, to);
    to += hwy::PopCount(ones);
  }
}

HWY_INLINE void gather_offsets(std::size_t block, const std::uint64_t& mask, std::uint16_t* to) {
  const hn::Full64<std::uint8_t> eight;
  const hn::Full128<std::uint16_t> d16;
  auto base = hn::Set(d16, block);
#pragma GCC unroll 8
  for (std::size_t i = 0; i < vector_block_bytes; i += 8) {
    const std::size_t ones = bytes_of(mask)[i / 8];
    hn::StoreU(hn::Add(hn::PromoteTo(d16, hn::LoadU(eight, places_of_ones[ones].data())), base),
               d16, to);
    base = hn::Add(base, hn::Load(d16, repeated<std::uint16_t, 8>.data()));
    to += hwy::PopCount(ones);
  }
}

#endif

// Gathers the short TNTs, and the offsets of the packets that make tokens.
HWY_INLINE void sort_packets(Bytes bytes, bool with_time, Scratch& scratch) {
  std::size_t tnt_count = 0;
  std::size_t token_count = 0;
  // Narrower vectors read the masks byte by byte, which is faster from memory.
  constexpr bool gathers_at_once = lanes == vector_block_bytes;
  const auto gather = [&](std::size_t block, const std::uint64_t& tnts,
                          const std::uint64_t& tokens) HWY_ATTR {
    if (tnts == ~std::uint64_t{0}) {
      std::memcpy(&scratch.tnts[tnt_count], &bytes[block], vector_block_bytes);
    } else {
      gather_bytes(&bytes[block], tnts, &scratch.tnts[tnt_count]);
      gather_offsets(block, tokens, &scratch.token_offsets[token_count]);
    }
    tnt_count += hwy::PopCount(tnts);
    token_count += hwy::PopCount(tokens);
    scratch.tnts_through_block[block / vector_block_bytes] = tnt_count;
  };
  for (std::size_t block = 0; block < bytes.size(); block += vector_block_bytes) {
    // There a PAD passes for a TNT with no outcomes.
    const bool is_simple = scratch.is_all_outcomes[block / vector_block_bytes];
    std::uint64_t tnts = is_simple ? ~std::uint64_t{0} << scratch.entries[block] : 0;
    std::uint64_t tokens = 0;
#pragma GCC unroll 4
    for (std::size_t i = 0; !is_simple && i < vector_block_bytes; i += lanes) {
      const ByteVector first = hn::LoadU(d8, &bytes[block + i]);
      const ByteMask starts =
          hn::AndNot(hn::Eq(first, hn::Zero(d8)), packet_starts(block + i, scratch));
      const ByteMask no_tnt = is_no_tnt_or_pad(first);
      ByteMask token = hn::And(starts, no_tnt);
      if (!with_time) {
        token = hn::AndNot(hn::Eq(first, splat<0x59>()), token);  // MTC
        if (!hn::AllFalse(d8, hn::And(token, matches<3, 3>(first))))
          token = hn::AndNot(is_plain_cyc(&bytes[block + i]), token);
      }
      tnts |= bits_of(hn::AndNot(no_tnt, starts)) << i;
      tokens |= bits_of(token) << i;
    }
    scratch.tnt_masks[block / vector_block_bytes] = tnts;
    scratch.token_masks[block / vector_block_bytes] = tokens;
    if (gathers_at_once) gather(block, tnts, tokens);
  }
  for (std::size_t i = 0; !gathers_at_once && i < bytes.size() / vector_block_bytes; ++i)
    gather(i * vector_block_bytes, scratch.tnt_masks[i], scratch.token_masks[i]);
  scratch.tnt_count = tnt_count;
  scratch.token_count = token_count;
}

// For each 8 short TNTs: their outcomes from bit 63 down, and how many there are up to
// and with each. A 0 is a TNT with none.
HWY_INLINE void join_outcomes(ByteVector tnts, std::uint64_t* joined, std::uint8_t* counts_so_far) {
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
  hn::Store(hn::Shl(hn::Add(eights, eights), to_top), d64, joined);
  hn::Store(hn::BitCast(d8, counts8), d8, counts_so_far);
}

// Writes the batch's string of outcomes, and `outcomes_before_tnt` up to one past the last TNT.
HWY_INLINE void write_outcomes(Outcomes carried, Scratch& scratch, Batch& batch) {
  alignas(64) std::array<std::uint64_t, Batch::max_bytes / 8> joined;
  alignas(64) std::array<std::uint8_t, Batch::max_bytes> counts;
  const std::size_t tnt_count = scratch.tnt_count;
  hn::StoreU(hn::Zero(d8), d8, &scratch.tnts[tnt_count]);
  for (std::size_t i = 0; i < tnt_count; i += lanes) {
    join_outcomes(hn::Load(d8, &scratch.tnts[i]), &joined[i / 8], &counts[i]);
  }

  const hn::Full64<std::uint8_t> eight;
  const hn::Full128<std::uint16_t> d16;
  OutcomeWriter outcomes(batch);
  outcomes.append(carried);
  scratch.outcomes_before_tnt[0] = outcomes.size();
  for (std::size_t i = 0; i < tnt_count; i += 8) {
    hn::StoreU(
        hn::Add(hn::PromoteTo(d16, hn::LoadU(eight, &counts[i])), hn::Set(d16, outcomes.size())),
        d16, &scratch.outcomes_before_tnt[i + 1]);
    outcomes.append_aligned(joined[i / 8], counts[i + 7]);
  }
}

// Returns where the next packet begins.
template <bool WithCycles>
HWY_NOINLINE std::size_t write_tokens(const std::uint8_t* bytes, std::size_t end,
                                      const Scratch& scratch, bool with_time, PacketParser parser,
                                      Address& last_ip, Batch& batch) {
  TokenWriter writer{batch, with_time, last_ip};
  const std::uint16_t* offset = scratch.token_offsets.data();
  for (const std::uint16_t* last = offset + scratch.token_count; offset != last; ++offset) {
    const std::size_t at = *offset;
    const std::size_t block = at / vector_block_bytes;
    const std::size_t later_tnts =
        hwy::PopCount(scratch.tnt_masks[block] >> at % vector_block_bytes);
    Token* const token = writer.next;
    token->outcomes_before =
        scratch.outcomes_before_tnt[scratch.tnts_through_block[block] - later_tnts];
    token->offset = at;
    if (HWY_LIKELY(fill_common_token<WithCycles>(bytes + at, writer.last_ip, *token))) {
      ++writer.next;
    } else if (!parse_plain_packet(bytes + at, writer)) {
      const Packet packet = parser.parse({bytes + at, max_packet_size});
      if (packet.size != guessed_size(bytes + at) || packet.kind == PacketKind::tnt64 ||
          parser.in_block()) {
        Batch::end_tokens(token, at, token->outcomes_before);
        last_ip = writer.last_ip;
        return at;
      }
      writer(packet);
    }
  }
  Batch::end_tokens(writer.next, end, scratch.outcomes_before_tnt[scratch.tnt_count]);
  last_ip = writer.last_ip;
  return end;
}

HWY_INLINE bool begins_with_cycles(Bytes bytes, const Scratch& scratch) {
  constexpr std::size_t sample = 4;
  const auto offsets =
      std::span(scratch.token_offsets).first(std::min(scratch.token_count, sample));
  return std::ranges::any_of(offsets, [&](std::size_t at) { return (bytes[at] & 3) == 3; });
}

std::size_t lex_blocks(Bytes bytes, const Lexer::Request& request, PacketParser parser,
                       Address& last_ip, Batch& batch) {
  Scratch scratch;
  const std::size_t end = bytes.size() + find_entries(bytes, scratch);
  sort_packets(bytes, request.with_time, scratch);
  write_outcomes(request.carried, scratch, batch);
  const auto write = request.with_time && begins_with_cycles(bytes, scratch) ? write_tokens<true>
                                                                             : write_tokens<false>;
  return write(bytes.data(), end, scratch, request.with_time, parser, last_ip, batch);
}

#endif

}  // namespace hwtrace::pt::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace hwtrace::pt {

namespace {

// Highway can dispatch too, but only through its shared library, whose start-up calibrates a timer
// for longer than most commands take.
std::vector<VectorLexer> find_vector_lexers() {
  std::vector<VectorLexer> usable;
#if HWY_ARCH_X86
  const bool sse4 = __builtin_cpu_supports("sse4.2") && __builtin_cpu_supports("popcnt");
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2");
  const bool avx512 =
      __builtin_cpu_supports("avx512vbmi2") && __builtin_cpu_supports("avx512bitalg");
  if (avx512) usable.push_back({"avx512", HWY_CHOOSE_AVX3_DL(lex_blocks)});
  if (avx2) usable.push_back({"avx2", HWY_CHOOSE_AVX2(lex_blocks)});
  if (sse4) usable.push_back({"sse4", HWY_CHOOSE_SSE4(lex_blocks)});
#else
  usable.push_back({"neon", HWY_CHOOSE_NEON(lex_blocks)});
#endif
  std::erase_if(usable, [](const VectorLexer& lexer) { return lexer.lex == nullptr; });
  return usable;
}

}  // namespace

std::span<const VectorLexer> usable_vector_lexers() {
  static const std::vector<VectorLexer> usable = find_vector_lexers();
  return usable;
}

const VectorLexer* preferred_vector_lexer() {
  static const VectorLexer* const preferred = []() -> const VectorLexer* {
    const char* wanted = std::getenv("HWTRACE_VECTORS");
    for (const VectorLexer& lexer : usable_vector_lexers()) {
      if (wanted == nullptr || lexer.name == wanted) return &lexer;
    }
    return nullptr;
  }();
  return preferred;
}

}  // namespace hwtrace::pt
#endif
