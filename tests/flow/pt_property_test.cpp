#include <gtest/gtest.h>

#include <deque>

#include "hwtrace/error.h"
#include "random_run.h"

namespace hwtrace::test {
namespace {

void expect_same(const FlowLog& found, const FlowLog& expected) {
  ASSERT_EQ(found.instructions, expected.instructions);
  EXPECT_EQ(found.times, expected.times);
  EXPECT_EQ(found.event_lines(), expected.event_lines());
}

void check_times(const FlowLog& log, const RandomRun& run) {
  const pt::UnitConfig& config = run.unit.config();
  const Ticks mtc_ticks = Ticks{config.clock.tsc_ctc_numerator} << config.clock.mtc_period;
  const Ticks tolerance = config.mtc && !config.cyc ? mtc_ticks : 0;
  std::map<std::size_t, Ticks> times;
  for (const FlowLog::PlacedEvent& event : log.events) {
    if (event.kind == EventKind::enabled) times[event.after] = event.time;
  }
  for (const auto& [after, time] : run.resume_times) {
    ASSERT_LE(times[after], time);
    ASSERT_GE(times[after] + tolerance, time);
  }
}

void check_round_trips(unsigned first_seed, unsigned count) {
  const Workspace workspace;
  for (unsigned seed = first_seed; seed < first_seed + count && !testing::Test::HasFailure();
       ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    Dice dice(seed);
    const RandomProgram program(dice, dice.one_in(4) ? 0xffffffff8100ff00 : 0x7f00ffffff00);
    const RandomRun run(program, dice, random_config(dice), 20'000);
    const flow::Scene scene({.streams = {run.stream()}}, code_of(program, workspace));

    const FlowLog log = decode_flow(scene);
    ASSERT_EQ(log.instructions, run.instructions);
    EXPECT_TRUE(log.gaps().empty());
    EXPECT_TRUE(std::ranges::is_sorted(log.times));
    if (run.unit.config().tsc) check_times(log, run);
    expect_same(decode_flow(scene, {.memo = false}), log);
    expect_same(decode_flow(scene, {}, 200 + dice.below(3000)), log);
    EXPECT_EQ(count_edges(scene), run.edges);
    EXPECT_EQ(count_edges(scene, {.memo = false}), run.edges);
    EXPECT_EQ(count_edges(scene, {}, 200 + dice.below(3000)), run.edges);

    const LibiptFlow oracle = decode_with_libipt(scene);
    EXPECT_EQ(oracle.errors, 0);
    ASSERT_EQ(oracle.instructions, run.instructions);
    EXPECT_EQ(oracle.edges, run.edges);
  }
}

TEST(RandomPrograms, DecodeToWhatRanAndLibiptAgrees) { check_round_trips(0, 100); }
TEST(FullRandomPrograms, DecodeToWhatRanAndLibiptAgrees) { check_round_trips(100, 2000); }

void append(FlowLog& log, const FlowLog& more) {
  for (FlowLog::PlacedEvent event : more.events) {
    event.after += log.instructions.size();
    log.events.push_back(event);
  }
  log.instructions.append_range(more.instructions);
  log.times.append_range(more.times);
}

TEST(RandomPrograms, ProcessesAtTheSameAddressesShareADecoder) {
  for (unsigned seed = 0; seed < 40 && !HasFailure(); ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    Dice dice(seed);
    std::deque<RandomProgram> programs;
    std::deque<RandomRun> runs;
    recording::Recording recording;
    EdgeCounts edges;
    std::vector<Address> instructions;
    for (const std::int32_t pid : {1, 2, 3}) {
      const RandomProgram& program = programs.emplace_back(dice, 0x400000);
      const RandomRun& run = runs.emplace_back(program, dice, pt::UnitConfig{.tsc = false}, 10'000);
      recording.streams.push_back(run.stream());
      recording.streams.back().tid = pid;
      recording.changes.push_back(
          {.task = {.pid = pid, .tid = pid},
           .what = recording::CopiedCode{program.base, text_bytes(program.code), "code"}});
      for (const auto& [edge, count] : run.edges) edges[edge] += count;
      instructions.append_range(run.instructions);
    }
    const flow::Scene scene(std::move(recording), {});
    EXPECT_EQ(count_edges(scene), edges);
    EXPECT_EQ(decode_flow(scene).instructions, instructions);
  }
}

TEST(RandomPrograms, StreamsMergeInTimeOrderHoweverTheWorkIsCut) {
  const Workspace workspace;
  for (unsigned seed = 0; seed < 6; ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    Dice dice(seed);
    const RandomProgram program(dice, 0x400000);
    const pt::UnitConfig config{.mtc = true, .cyc = seed % 2 == 0, .psb_bytes = 512};
    const RandomRun first(program, dice, config, 40'000);
    const RandomRun second(program, dice, config, 20'000);
    const flow::Scene scene({.streams = {first.stream(), second.stream()}},
                            code_of(program, workspace));
    const FlowLog whole = decode_flow(scene);
    EXPECT_EQ(whole.instructions.size(), 60'000);
    EXPECT_TRUE(std::ranges::is_sorted(whole.times));

    FlowLog shards;
    for (unsigned shard = 1; shard <= 7; ++shard) {
      append(shards, decode_flow(scene, {.selection = {.shard = shard, .shard_count = 7}}));
    }
    expect_same(shards, whole);
    EXPECT_THROW(decode_flow(scene, {.selection = {.shard_count = 0}}), UsageError);

    const Nanoseconds cut = whole.times[dice.below(whole.times.size())];
    FlowLog windows = decode_flow(scene, {.selection = {.to = cut}});
    append(windows, decode_flow(scene, {.selection = {.from = cut}}));
    expect_same(windows, whole);

    EdgeCounts edges = count_edges(scene, {.selection = {.to = cut}}, 1000);
    for (const auto& [edge, count] : count_edges(scene, {.selection = {.from = cut}}, 1000))
      edges[edge] += count;
    EXPECT_EQ(edges, count_edges(scene));
  }
}

TEST(RandomPrograms, CycleTimesInADamagedTraceAreThoseOfThePlainWalker) {
  const Workspace workspace;
  for (unsigned seed = 0; seed < 40 && !HasFailure(); ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    Dice dice(seed);
    const RandomProgram program(dice, 0x400000);
    RandomRun run(program, dice, {.mtc = dice.one_in(2), .cyc = true}, 20'000);
    for (int i = 0; i < 10; ++i) run.damage();
    const flow::Scene scene({.streams = {run.stream()}}, code_of(program, workspace));
    expect_same(decode_flow(scene), decode_flow(scene, {.memo = false}));
  }
}

// Notes the time of each call, and how many instructions have run by then.
class CallTimer final : public flow::Sink, flow::Summariser {
 public:
  void on_context(const flow::Context&, Nanoseconds) override {}
  void on_event(const Event&) override {}
  void on_hops(std::span<const flow::Hop* const>, Nanoseconds) override { FAIL(); }
  Summariser* summariser() override { return this; }

  std::size_t summarise(std::span<const flow::Hop* const> hops, flow::Summary* to,
                        std::uint16_t* last_hops) override {
    std::size_t count = 0;
    for (std::size_t i = 0; i < hops.size(); ++i) {
      if (count == 0 || to[count - 1] % 2 == 1) to[count++] = 0;
      to[count - 1] += 2 * hops[i]->block->instruction_count +
                       (hops[i]->block->kind == BranchKind::call ? 1 : 0);
      last_hops[count - 1] = i;
    }
    return count;
  }

  void on_summaries(std::span<const flow::Summary> summaries, Nanoseconds time) override {
    for (const flow::Summary summary : summaries) {
      instructions_ += summary / 2;
      if (summary % 2 == 1) times[instructions_] = time;
    }
  }

  std::map<std::size_t, Nanoseconds> times;

 private:
  std::size_t instructions_ = 0;
};

TEST(RandomPrograms, ASummaryHasTheTimeOfItsLastHop) {
  const Workspace workspace;
  std::size_t calls = 0;
  for (unsigned seed = 0; seed < 20 && !HasFailure(); ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    Dice dice(seed);
    const RandomProgram program(dice, 0x400000);
    const RandomRun run(program, dice, {.mtc = true, .cyc = true}, 20'000);
    const flow::Scene scene({.streams = {run.stream()}}, code_of(program, workspace));
    const FlowLog plain = decode_flow(scene, {.memo = false});
    CallTimer timer;
    flow::Decoder(scene, {}).decode(run.stream(), timer);
    for (const auto& [instructions, time] : timer.times)
      ASSERT_EQ(time, plain.times[instructions - 1]);
    calls += timer.times.size();
  }
  EXPECT_GT(calls, 1000);
}

TEST(RandomPrograms, DamageLosesOnlyTheStretchUpToTheNextPsb) {
  const Workspace workspace;
  for (unsigned seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    Dice dice(seed);
    const RandomProgram program(dice, 0x400000);
    RandomRun run(program, dice, {.psb_bytes = 256}, 20'000);
    const std::size_t damaged = run.damage();
    const recording::Stream stream = run.stream();
    std::vector<std::uint8_t> later_bytes(stream.bytes.size() - damaged - 1);
    stream.bytes.copy(damaged + 1, later_bytes);
    recording::Stream rest = stream;
    rest.bytes = Rope(later_bytes);
    const std::vector<Address> all =
        decode_flow({{.streams = {stream}}, code_of(program, workspace)}).instructions;
    const std::vector<Address> tail =
        decode_flow({{.streams = {rest}}, code_of(program, workspace)}).instructions;
    ASSERT_FALSE(tail.empty());
    ASSERT_GE(all.size(), tail.size());
    EXPECT_TRUE(std::equal(tail.rbegin(), tail.rend(), all.rbegin())) << "damage at " << damaged;
    EXPECT_TRUE(std::equal(tail.rbegin(), tail.rend(), run.instructions.rbegin()));
  }
}

}  // namespace
}  // namespace hwtrace::test
