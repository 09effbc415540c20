#include "pt/lexer.h"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <memory>
#include <random>

#include "pt/encoder.h"
#include "pt/sync.h"
#include "pt/vector_lexer.h"

namespace hwtrace::pt {
namespace {

struct Lexed {
  std::string outcomes;
  std::vector<std::string> tokens;

  void add(std::uint64_t offset, std::size_t outcomes_before, const Packet& packet) {
    tokens.push_back(fmt::format("{} after {}: {} {:x} {:x} {}", offset, outcomes_before,
                                 name_of(packet.kind), packet.value,
                                 carries_ip(packet.kind) ? 0 : packet.extra, packet.flag));
  }
};

Lexed lex_all(const Rope& trace, Errata errata, Lexer::Request request) {
  Lexed lexed;
  Lexer lexer(trace, errata);
  const auto batch = std::make_unique<Batch>();
  request.limit = trace.size();
  for (lexer.seek(0, trace.size()); !lexer.at_end();) {
    lexer.next(request, *batch);
    const Token* token = batch->tokens.data();
    for (; token->kind != PacketKind::pad; ++token) {
      lexed.add(batch->offset + token->offset, lexed.outcomes.size() + token->outcomes_before,
                batch->packet_of(*token));
    }
    EXPECT_EQ(token->value, 0);
    for (std::uint32_t i = 0; i < token->outcomes_before; ++i) {
      lexed.outcomes += batch->outcomes_at(i, 1) == 3 ? '1' : '0';
    }
  }
  return lexed;
}

// Common packets with any payload, and now and then a rare one.
Packet random_packet(std::mt19937_64& random, Address& last_ip) {
  using enum PacketKind;
  const std::uint64_t bits = random();
  const auto below = [&](unsigned limit) { return static_cast<std::uint32_t>(random() % limit); };
  const auto tnt = [&](PacketKind kind, unsigned count) {
    return Packet{kind, 0, false, count, bits & low_bits(count)};
  };
  const std::vector<Packet> rare = {tnt(tnt64, 1 + below(47)),
                                    {psb},
                                    {psbend},
                                    {ovf},
                                    {stop},
                                    {mode_exec, 0, false, 0, bits & 7},
                                    {mnt, 0, false, 0, bits},
                                    {pip, 0, true, 0, bits & 0xffffffe0},
                                    {vmcs, 0, false, 0, bits & 0xfffff000},
                                    {tsc, 0, false, 0, bits >> 8},
                                    {tma, 0, false, below(512), bits & 0xffff},
                                    {cbr, 0, false, 0, bits & 0xff},
                                    {ptw, 0, true, 8, bits},
                                    {ptw, 0, false, 4, bits >> 32},
                                    {exstop, 0, true},
                                    {mwait, 0, false, 1, bits & 0xff},
                                    {pwre, 0, true, 0, bits & 0xff},
                                    {pwrx, 0, false, 1, bits & 0xff},
                                    {cfe, 0, true, 1, bits & 0xff},
                                    {evd, 0, false, 1, bits},
                                    {trig, 0, false, trig_counted | 7, bits & 0xff},
                                    {cyc, 0, false, 0, bits >> 20}};
  switch (below(12)) {
    case 0:
      return {pad};
    case 1:
      return {mtc, 0, false, 0, bits & 0xff};
    case 2:
      return {cyc, 0, false, 0, bits & low_bits(below(20))};

    case 4:
    case 5: {
      const Address ip =
          below(20) == 0 ? no_address : last_ip ^ (bits & low_bits(8 * (1 + below(8))));
      const Packet packet =
          ip_packet(static_cast<PacketKind>(static_cast<int>(tip) + below(4)), ip, last_ip);
      if (ip != no_address) last_ip = ip;
      return packet;
    }
    case 6:
      if (below(10) == 0) return rare[below(rare.size())];
      [[fallthrough]];
    default:
      return tnt(tnt8, 1 + below(6));
  }
}

// Runs `check` with no vectors, and with each kind that this CPU has.
template <typename Check>
void with_every_lexer(Check check) {
  check(nullptr);
  for (const VectorLexer& vectors : usable_vector_lexers()) {
    SCOPED_TRACE(vectors.name);
    check(&vectors);
  }
}

TEST(Lexer, GivesBackThePacketsThatWereEncoded) {
  using enum PacketKind;
  for (unsigned seed = 0; seed < 8; ++seed) {
    std::mt19937_64 random(seed);
    const bool with_time = seed % 2 == 0;
    std::vector<std::uint8_t> bytes;
    Lexed expected;
    for (Address last_ip = 0; bytes.size() < 20000;) {
      Packet packet = random_packet(random, last_ip);
      const std::uint64_t offset = bytes.size();
      std::ranges::copy(encode({&packet, 1}), std::back_inserter(bytes));
      if (packet.kind == psb || packet.kind == ovf) last_ip = 0;
      if (carries_ip(packet.kind)) packet.value = packet.extra == 0 ? no_address : last_ip;
      if (packet.kind == tnt8 || packet.kind == tnt64) {
        for (unsigned i = 0; i < packet.extra; ++i)
          expected.outcomes += "01"[packet.value >> i & 1];
      } else if (packet.kind != pad && (with_time || packet.kind < tsc || packet.kind > cyc)) {
        expected.add(offset, expected.outcomes.size(), packet);
      }
    }
    Rope trace;
    for (Bytes rest = bytes; !rest.empty(); rest = rest.subspan(trace.parts().back().size())) {
      trace.append(
          rest.first(std::min<std::size_t>(rest.size(), 1 + random() % (seed < 4 ? 9000 : 200))));
    }
    with_every_lexer([&](const VectorLexer* vectors) {
      const Lexed lexed = lex_all(trace, {}, {.with_time = with_time, .vectors = vectors});
      EXPECT_EQ(lexed.outcomes, expected.outcomes) << "seed " << seed;
      EXPECT_EQ(lexed.tokens, expected.tokens) << "seed " << seed;
    });
  }
}

TEST(Lexer, VectorsAndScalarsAgreeOnAnyBytes) {
  std::mt19937_64 random(1);
  const std::vector<std::uint8_t> tricky = {0x02, 0x02, 0xf3, 0xa3, 0x63, 0x73,
                                            0x00, 0x00, 0x00, 0x07, 0x82, 0x33};
  for (int round = 0; round < 1000; ++round) {
    std::vector<std::uint8_t> bytes(300);
    for (std::uint8_t& byte : bytes) {
      byte = random() % 12 != 0  ? random() & 0xfc
             : random() % 2 == 0 ? random()
                                 : tricky[random() % tricky.size()];
    }
    const Rope trace(bytes);
    const Errata errata{.skd007 = true, .skz84 = true};
    const Lexed scalar = lex_all(trace, errata, {.with_time = round % 2 == 0, .vectors = nullptr});
    with_every_lexer([&](const VectorLexer* vectors) {
      const Lexed vector =
          lex_all(trace, errata, {.with_time = round % 2 == 0, .vectors = vectors});
      ASSERT_EQ(vector.tokens, scalar.tokens) << "round " << round;
      ASSERT_EQ(vector.outcomes, scalar.outcomes) << "round " << round;
    });
  }
}

TEST(Lexer, TakesNoPayloadForOutcomesInABlockThatHasNothingElse) {
  // A TSC and a TIP whose payloads look like TNTs, at each place around the start of a block.
  for (const std::uint8_t header : {0x19, 0xcd}) {
    for (std::size_t at = 110; at < 130; ++at) {
      std::vector<std::uint8_t> bytes(400);
      for (std::size_t i = 0; i < bytes.size(); ++i) bytes[i] = i % 7 == 0 ? 0 : 4 + 2 * (i % 120);
      bytes[at] = header;
      const Rope trace(bytes);
      const Lexed scalar = lex_all(trace, {}, {.vectors = nullptr});
      with_every_lexer([&](const VectorLexer* vectors) {
        const Lexed vector = lex_all(trace, {}, {.vectors = vectors});
        EXPECT_EQ(vector.tokens, scalar.tokens) << at;
        EXPECT_EQ(vector.outcomes, scalar.outcomes) << at;
      });
    }
  }
}

TEST(Sync, FindsAPsbAcrossSeamsAndAfterAPayloadThatLooksLikeOne) {
  std::vector<std::uint8_t> bytes = {0x3d, 0x02, 0x82};
  bytes.append_range(psb_pattern);
  bytes.insert(bytes.end(), {0x02, 0x23});
  for (std::size_t seam = 0; seam < bytes.size(); ++seam) {
    Rope trace(Bytes(bytes).first(seam));
    trace.append(Bytes(bytes).subspan(seam));
    EXPECT_EQ(find_psb(trace, 0), 3);
    EXPECT_EQ(find_psb(trace, 4), bytes.size());
    EXPECT_EQ(find_psb_before(trace, 4), 3);
    EXPECT_EQ(find_psb_before(trace, 3), std::nullopt);
  }
}

}  // namespace
}  // namespace hwtrace::pt
