#include <gtest/gtest.h>

#include "counter.h"
#include "random_run.h"

namespace hwtrace::test {
namespace {

TEST(Sweep, CountsWhatRanEvenIfTheMemoFillsAgainAndAgain) {
  const Workspace workspace;
  for (unsigned seed = 0; seed < 40 && !HasFailure(); ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    Dice dice(seed);
    const RandomProgram program(dice, dice.one_in(4) ? 0xffffffff8100ff00 : 0x400000);
    pt::UnitConfig config = random_config(dice);
    config.psb_bytes = 128 << dice.below(3);
    const RandomRun run(program, dice, config, 30'000);
    const flow::Scene scene({.streams = {run.stream()}}, code_of(program, workspace));
    EXPECT_EQ(count_with(scene, ample_memo_bytes, true), run.edges);
    EXPECT_EQ(count_with(scene, scant_memo_bytes, true), run.edges);
    EXPECT_EQ(count_with(scene, scant_memo_bytes, false), run.edges);
    EXPECT_EQ(count_with(scene, 0, true), run.edges);
    EXPECT_EQ(count_with(scene, ample_memo_bytes, false), run.edges);
  }
}

TEST(Sweep, KeepsItsCountsAndStepsWhenTheMemoGathersTheHotOnes) {
  const Workspace workspace;
  std::array<int, 2> by_vastness = {};
  for (unsigned seed = 0; seed < 30 && !HasFailure(); ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    Dice dice(seed);
    const RandomProgram program(dice, 0x400000);
    const RandomRun run(program, dice, {.psb_bytes = 128}, 20'000);
    const flow::Scene scene({.streams = {run.stream()}}, code_of(program, workspace));
    Counter counter(scene, ample_memo_bytes);
    constexpr int rounds = 3;
    for (int round = 0; round < rounds; ++round) {
      ++by_vastness[counter.knowledge.memo().is_vast() ? 1 : 0];
      counter.count(true);
      counter.knowledge.memo().tidy();
    }
    EdgeCounts expected = run.edges;
    for (auto& [edge, count] : expected) count *= rounds;
    EXPECT_EQ(counter.edges(), expected);
  }
  EXPECT_GE(std::ranges::min(by_vastness), 5);
}

TEST(Sweep, ReturnsFromCallsMadeLongBeforeTheFirstCompressedReturn) {
  using namespace std::string_literals;
  const Workspace workspace;
  // 1000: call 1007; 1005: jmp rax; 1007: call 100d; 100c: ret; 100d: jmp rax; 100f: ret
  const std::string code = "\xe8\x02\0\0\0\xff\xe0\xe8\x01\0\0\0\xc3\xff\xe0\xc3"s;
  for (const std::uint64_t turns : {1, 100, 5'000, 20'000}) {
    SCOPED_TRACE(turns);
    std::vector<std::uint8_t> trace;
    pt::Unit unit({.tsc = false, .psb_bytes = 1 << 20},
                  [&](Bytes bytes) { trace.append_range(bytes); });
    unit.enable(0x1000);
    unit.call(0x1005);
    unit.call(0x100c);
    for (std::uint64_t turn = 0; turn < turns; ++turn) unit.indirect(0x100d);
    unit.indirect(0x100f);
    unit.ret(0x100c);
    unit.ret(0x1005);
    unit.indirect(0x1000);
    unit.disable();
    unit.flush();
    recording::Stream stream;
    stream.bytes.append(trace);
    const flow::Scene scene({.streams = {stream}},
                            {.raw = {{workspace.write("code", code), 0x1000}}});
    const EdgeCounts expected = {{{0x1000, 0x1007}, 2},     {{0x1007, 0x100d}, 2},
                                 {{0x100d, 0x100d}, turns}, {{0x100d, 0x100f}, 1},
                                 {{0x100f, 0x100c}, 1},     {{0x100c, 0x1005}, 1},
                                 {{0x1005, 0x1000}, 1}};
    EXPECT_EQ(count_with(scene, ample_memo_bytes, false), expected);
    EXPECT_EQ(count_with(scene, scant_memo_bytes, true), expected);
  }
}

bool names_another_mode(const Rope& trace) {
  for (pt::PacketReader reader(trace, 0); !reader.at_end();) {
    const pt::Packet packet = reader.next();
    if (packet.kind == pt::PacketKind::mode_exec && pt::isa_of(packet.value) != Isa::x86_64)
      return true;
  }
  return false;
}

void check_damaged_traces(unsigned first_seed, unsigned count) {
  const Workspace workspace;
  for (unsigned seed = first_seed; seed < first_seed + count && !testing::Test::HasFailure();
       ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    Dice dice(seed);
    const RandomProgram program(dice, 0x400000);
    RandomRun run(program, dice, {.psb_bytes = 128}, 6'000);
    for (int i = 0; i < 20; ++i) run.damage();
    const flow::Scene scene({.streams = {run.stream()}}, code_of(program, workspace));
    // Only a decoder that has read the PSB+ before can doubt one that names another mode.
    if (names_another_mode(run.stream().bytes)) continue;
    const EdgeCounts plain = count_with(scene, 0, false);
    EXPECT_EQ(count_with(scene, ample_memo_bytes, true), plain);
    EXPECT_EQ(count_with(scene, 0, true), plain);
    EXPECT_EQ(count_with(scene, ample_memo_bytes, false), plain);
    EXPECT_EQ(count_edges(scene, {}, 200), plain);
  }
}

TEST(Sweep, CountsADamagedTraceAsOnePlainWalkerDoes) { check_damaged_traces(0, 100); }
TEST(FullSweep, CountsADamagedTraceAsOnePlainWalkerDoes) { check_damaged_traces(100, 5000); }

TEST(FullSweep, CountsLongStreamsThatTheDecoderCutsUpItself) {
  const Workspace workspace;
  for (unsigned seed = 0; seed < 8; ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    Dice dice(seed);
    const RandomProgram program(dice, 0x400000);
    const RandomRun run(program, dice, random_config(dice), 4'000'000);
    const flow::Scene scene({.streams = {run.stream()}}, code_of(program, workspace));
    EXPECT_EQ(count_edges(scene), run.edges);
    EXPECT_EQ(count_edges(scene, {}, 200'000), run.edges);
  }
}

}  // namespace
}  // namespace hwtrace::test
