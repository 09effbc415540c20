// Hand-made traces of one small program, for what goes wrong in a trace.

#include <gmock/gmock.h>

#include <random>

#include "pt/encoder.h"
#include "pt_harness.h"

namespace hwtrace::test {
namespace {

using pt::PacketKind;
using testing::ElementsAre;
using testing::IsEmpty;
using Packets = std::vector<pt::Packet>;

// 1000 nop; 1001 jz 1000; 1003 call 100a; 1008 jmp rax; 100a ret; 100b jmp 100b
constexpr std::array<std::uint8_t, 13> small_program = {0x90, 0x74, 0xfd, 0xe8, 2,    0,   0,
                                                        0,    0xff, 0xe0, 0xc3, 0xeb, 0xfe};

pt::Packet tnt(std::string_view outcomes) {
  pt::Packet packet{.kind = PacketKind::tnt8, .extra = static_cast<std::uint32_t>(outcomes.size())};
  for (std::size_t i = 0; i < outcomes.size(); ++i)
    packet.value |= std::uint64_t{outcomes[i] == '1'} << i;
  return packet;
}

pt::Packet tip(Address to) { return pt::ip_packet(PacketKind::tip, to); }
pt::Packet fup(Address at) { return pt::ip_packet(PacketKind::fup, at); }
const pt::Packet disable = pt::ip_packet(PacketKind::tip_pgd, no_address);

std::vector<std::uint8_t> trace_from(Address start, const Packets& rest) {
  Packets packets = {{PacketKind::psb},
                     {.kind = PacketKind::mode_exec, .value = 1},
                     fup(start),
                     {PacketKind::psbend}};
  packets.append_range(rest);
  return pt::encode(packets);
}

flow::Scene scene_of(const recording::Stream& stream) {
  return {{.streams = {stream}}, {.memory = {{0x1000, small_program}}}};
}

struct Decoded {
  explicit Decoded(const recording::Stream& stream) {
    const flow::Scene scene = scene_of(stream);
    log = decode_flow(scene);
    edges = count_edges(scene);
    EXPECT_EQ(decode_flow(scene, {.memo = false}).event_lines(), log.event_lines());
    EXPECT_EQ(count_edges(scene, {.memo = false}), edges);
  }
  Decoded(Address start, const Packets& packets)
      : Decoded({.bytes = Rope(trace_from(start, packets))}) {}

  FlowLog log;
  EdgeCounts edges;
};

TEST(Gaps, NoEdgeCrossesAnOverflow) {
  const Decoded decoded(0x1000, {tnt("1"), {PacketKind::ovf}, fup(0x1000), fup(0x1001), disable});
  EXPECT_THAT(decoded.log.instructions, ElementsAre(0x1000, 0x1001, 0x1000));
  EXPECT_THAT(decoded.log.gaps(), ElementsAre(GapReason::overflow));
  EXPECT_THAT(decoded.edges, IsEmpty());
}

TEST(Gaps, MissingCodeIsNamedAndTheFlowResumesAtTheNextAddress) {
  const Decoded decoded(0x1008,
                        {tip(0x5000), tnt("101"), tip(0x1000), tnt("1"), fup(0x1001), disable});
  EXPECT_THAT(decoded.log.instructions, ElementsAre(0x1008, 0x1000, 0x1001, 0x1000));
  ASSERT_THAT(decoded.log.gaps(), ElementsAre(GapReason::code_missing));
  EXPECT_EQ(decoded.log.events[1].at, 0x5000);
}

TEST(Gaps, AReturnToACallThatWasLostIsNotGuessed) {
  const Decoded decoded(
      0x1003,
      {fup(0x100a), disable, {PacketKind::ovf}, fup(0x100a), tnt("1"), tip(0x1000), tnt("1")});
  EXPECT_THAT(decoded.log.instructions, ElementsAre(0x1003, 0x100a, 0x1000, 0x1001));
  EXPECT_THAT(decoded.log.gaps(), ElementsAre(GapReason::overflow, GapReason::unknown_return));
}

TEST(Gaps, OutcomesCanComeBeforeTheTipOfAnEarlierBranch) {
  const Decoded decoded(0x1003, {tnt("110"), tip(0x1000), fup(0x1003), disable});
  EXPECT_THAT(decoded.log.instructions,
              ElementsAre(0x1003, 0x100a, 0x1008, 0x1000, 0x1001, 0x1000, 0x1001));
  EXPECT_THAT(decoded.log.gaps(), IsEmpty());
}

TEST(Gaps, ATipDeferredTooLongIsAGapWhereverTheLexerCutsTheTrace) {
  for (const std::size_t padding : {0, 460, 490, 4030, 4060, 4080}) {
    Packets packets(padding, {PacketKind::pad});
    packets.insert(packets.end(), 30, tnt("111111"));
    packets.insert(packets.end(), {tip(0x1000), tnt("1"), fup(0x1001), disable});
    packets.insert(packets.end(), 200, {PacketKind::pad});
    const Decoded decoded(0x1008, packets);
    EXPECT_THAT(decoded.log.gaps(), ElementsAre(GapReason::mismatch)) << padding;
    EXPECT_THAT(decoded.log.instructions, ElementsAre(0x1000, 0x1001, 0x1000)) << padding;
  }
}

TEST(Gaps, ADeferredTipThatNeverComesCutsTheEdgeBeforeIt) {
  const Decoded decoded(0x1008, {tip(0x1008), tnt("1"), fup(0x1000), disable});
  EXPECT_THAT(decoded.log.gaps(), ElementsAre(GapReason::mismatch));
  EXPECT_THAT(decoded.edges, IsEmpty());
}

TEST(Gaps, ALoopThatNeedsNoPacketEnds) {
  EXPECT_THAT(Decoded(0x100b, {tnt("1")}).log.gaps(), ElementsAre(GapReason::endless_loop));
}

TEST(Gaps, BytesAfterALossAreSkippedUpToThePsb) {
  const auto before = trace_from(0x1000, {tnt("1")});
  const auto stray = pt::encode(Packets{tnt("11")});
  const auto after = trace_from(0x1008, {tip(0x1000)});
  recording::Stream stream{.bytes = Rope(before), .losses = {before.size()}};
  stream.bytes.append(stray);
  stream.bytes.append(after);
  const Decoded decoded(stream);
  EXPECT_THAT(decoded.log.instructions, ElementsAre(0x1000, 0x1001, 0x1008));
  EXPECT_THAT(decoded.log.gaps(), ElementsAre(GapReason::data_lost));
  for (std::uint64_t piece_bytes = 1; piece_bytes < 40; ++piece_bytes) {
    EXPECT_EQ(decode_flow(scene_of(stream), {}, piece_bytes).event_lines(),
              decoded.log.event_lines())
        << piece_bytes;
  }
}

TEST(Memo, ProcessesThatResumeAtOneAddressEachRunTheirOwnCode) {
  const pt::Packet enable = pt::ip_packet(PacketKind::tip_pge, 0x1000);
  const Packets resumed = {fup(0x1000), disable,     enable, tip(0x1000),
                           tip(0x1000), fup(0x1000), disable};
  Packets first = resumed;
  first.insert(first.begin(), tip(0x1000));
  const std::array traces = {trace_from(0x1000, first), trace_from(0x1000, resumed)};
  const std::array<std::string_view, 2> programs = {"\xff\xe0", "\x90\xff\xe0"};  // [nop;] jmp rax
  recording::Recording recording;
  for (const std::int32_t pid : {1, 2}) {
    recording.streams.push_back({.tid = pid, .bytes = Rope(traces[pid - 1])});
    recording.changes.push_back(
        {.task = {.pid = pid, .tid = pid},
         .what = recording::CopiedCode{0x1000, text_bytes(programs[pid - 1]), "code"}});
  }
  EXPECT_EQ(count_edges({std::move(recording), {}}),
            (EdgeCounts{{{0x1000, 0x1000}, 1}, {{0x1001, 0x1000}, 1}}));
}

TEST(Memo, CountsStayExactWhileItRests) {
  // 4096 times `jz` to the next instruction, then `jmp rax`, run with random outcomes.
  constexpr Address start = 0x10000;
  constexpr unsigned branches = 4096;
  constexpr unsigned rounds = 300;
  std::vector<std::uint8_t> code;
  for (unsigned i = 0; i < branches; ++i) code.insert(code.end(), {0x74, 0});
  code.insert(code.end(), {0xff, 0xe0});
  std::mt19937_64 random(1);
  Packets packets;
  for (unsigned round = 0; round < rounds; ++round) {
    for (unsigned i = 0; i < branches; i += 4)
      packets.push_back({PacketKind::tnt8, 0, false, 4, random() & 15});
    packets.push_back(tip(start));
  }
  const auto trace = trace_from(start, packets);
  const flow::Scene scene({.streams = {{.bytes = Rope(trace)}}}, {.memory = {{start, code}}});

  const EdgeCounts edges = count_edges(scene);
  EXPECT_EQ(edges.size(), branches + 1);
  for (const auto& [edge, count] : edges)
    ASSERT_EQ(count, edge.second == start ? rounds - 1 : rounds);
}

}  // namespace
}  // namespace hwtrace::test
