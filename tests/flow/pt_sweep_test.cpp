#include <gtest/gtest.h>

#include "flow/pt_counter.h"
#include "random_run.h"

namespace hwtrace::test {
namespace {

constexpr std::size_t ample_memo_bytes = 64 << 20;
constexpr std::size_t scant_memo_bytes = 64 << 10;  // 256 steps

EdgeCounts count_with(const flow::Scene& scene, std::size_t memo_bytes, bool side_by_side) {
  flow::BlockStore store;
  flow::PtKnowledge knowledge(store, memo_bytes);
  const Selection all;
  flow::PtCounter counter(scene, all, flow::Resume::at_next_address, knowledge);
  const recording::Stream& stream = scene.recording().streams.front();
  const flow::StreamPart whole{0, 0, stream.bytes.size()};
  EdgeCounter sink;
  side_by_side ? counter.count_side_by_side(stream, whole, sink)
               : counter.count(stream, whole, sink);
  knowledge.flush_counts(sink);
  return sink.edges;
}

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
  }
}

TEST(Sweep, CountsADamagedTraceAsThePlainWalkerDoes) {
  const Workspace workspace;
  for (unsigned seed = 0; seed < 40 && !HasFailure(); ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    Dice dice(seed);
    const RandomProgram program(dice, 0x400000);
    const RandomRun run(program, dice, {.psb_bytes = 512}, 30'000);
    recording::Stream stream = run.stream();
    std::vector<std::uint8_t> bytes(stream.bytes.size());
    stream.bytes.copy(0, bytes);
    for (int i = 0; i < 10; ++i) bytes[dice.below(bytes.size())] ^= 1 + dice.below(255);
    stream.bytes = Rope(bytes);
    const flow::Scene scene({.streams = {stream}}, code_of(program, workspace));
    EXPECT_EQ(count_with(scene, ample_memo_bytes, true), count_with(scene, 0, true));
  }
}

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
