#include <gtest/gtest.h>

#include "counter.h"
#include "random_run.h"

namespace hwtrace::test {
namespace {

// Counts buffer after buffer, by phrases whether they pay or not.
struct PhraseCounter : Counter {
  PhraseCounter(const flow::Scene& scene, std::size_t memo_bytes) : Counter(scene, memo_bytes) {
    counter.set_phrasing(flow::Phrasing::always);
  }

  EdgeCounts edges_of(const recording::Stream& buffer) {
    counter.count(buffer, {0, 0, buffer.bytes.size()}, sink);
    return edges();
  }
  bool has_phrases() { return !knowledge.memo().phrases().is_empty(); }
};

pt::UnitConfig fuzzing_config(Dice& dice) {
  return {.return_compression = dice.one_in(5), .tsc = false, .psb_bytes = 256U << dice.below(6)};
}

TEST(Phrases, CountWhatRanInRunsThatRepeatEachOtherInPart) {
  const Workspace workspace;
  int with_phrases = 0;
  for (unsigned seed = 0; seed < 40 && !HasFailure(); ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    Dice dice(seed);
    const RandomProgram program(dice, dice.one_in(4) ? 0xffffffff8100ff00 : 0x7f00ffffff00);
    const pt::UnitConfig config = fuzzing_config(dice);
    pt::UnitConfig other_psbs = config;
    other_psbs.psb_bytes += 100;
    Dice same_dice = dice;
    const RandomRun first(program, dice, config, 10'000);
    const RandomRun longer(program, same_dice, other_psbs, 15'000);
    const RandomRun other(program, dice, config, 10'000);
    const flow::Scene scene({.streams = {first.stream()}}, code_of(program, workspace));
    for (const std::size_t memo_bytes : {ample_memo_bytes, scant_memo_bytes}) {
      PhraseCounter counter(scene, memo_bytes);
      for (const RandomRun* run : {&first, &first, &longer, &other, &longer})
        EXPECT_EQ(counter.edges_of(run->stream()), run->edges);
      with_phrases += counter.has_phrases() ? 1 : 0;
    }
  }
  EXPECT_GE(with_phrases, 20);
}

TEST(Phrases, LeaveTheCountsExactAsADecoderTakesThemUpAndRestsThem) {
  const Workspace workspace;
  for (const std::uint32_t psb_bytes : {128, 4096}) {
    Dice dice(1);
    const RandomProgram program(dice, 0x400000);
    const RandomRun run(
        program, dice, {.return_compression = false, .tsc = false, .psb_bytes = psb_bytes}, 50'000);
    const recording::Stream buffer = run.stream();
    const flow::Scene scene({.streams = {buffer}}, code_of(program, workspace));
    flow::Decoder decoder(scene, {});
    EdgeCounter sink;
    const std::uint64_t rounds = (4 << 20) / buffer.bytes.size();
    for (std::uint64_t round = 0; round < rounds; ++round) decoder.count(buffer, sink);
    decoder.flush_counts(sink);
    EdgeCounts expected = run.edges;
    for (auto& [edge, count] : expected) count *= rounds;
    EXPECT_EQ(sink.edges, expected);
  }
}

void check_damage_after_known_phrases(unsigned first_seed, unsigned count) {
  const Workspace workspace;
  for (unsigned seed = first_seed; seed < first_seed + count && !testing::Test::HasFailure();
       ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    Dice dice(seed);
    const RandomProgram program(dice, 0x400000);
    RandomRun run(program, dice, fuzzing_config(dice), 8'000);
    const flow::Scene scene({.streams = {run.stream()}}, code_of(program, workspace));
    PhraseCounter counter(scene, ample_memo_bytes);
    EXPECT_EQ(counter.edges_of(run.stream()), run.edges);
    for (int round = 0; round < 4; ++round) {
      for (int i = 0; i < 4; ++i) run.damage();
      EXPECT_EQ(counter.edges_of(run.stream()), count_with(scene, 0, false));
    }
  }
}

TEST(Phrases, CountADamagedTraceAsThePlainWalkerDoes) { check_damage_after_known_phrases(0, 60); }
TEST(FullPhrases, CountADamagedTraceAsThePlainWalkerDoes) {
  check_damage_after_known_phrases(60, 4000);
}

// A trace from 0x1000 in which `flow` drives the unit.
template <typename Flow>
std::vector<std::uint8_t> trace_from_1000(Flow flow) {
  std::vector<std::uint8_t> trace;
  pt::Unit unit({.tsc = false, .psb_bytes = 1 << 20},
                [&](Bytes bytes) { trace.append_range(bytes); });
  unit.enable(0x1000);
  flow(unit);
  unit.flush();
  return trace;
}

TEST(Phrases, KeepTheCallsThatACompressedReturnNeedsLater) {
  using namespace std::string_literals;
  // 1000: jmp rax; 1002: call 1000; 1007: jmp rax; 1009: ret
  const std::string code = "\xff\xe0\xe8\xf9\xff\xff\xff\xff\xe0\xc3"s;
  constexpr std::uint64_t turns = 300;
  const auto trace = trace_from_1000([](pt::Unit& unit) {
    for (std::uint64_t turn = 0; turn < 2 * turns; ++turn) {
      if (turn == turns) {
        unit.indirect(0x1002);
        unit.call(0x1007);
      }
      unit.indirect(0x1000);
    }
    unit.indirect(0x1009);
    unit.ret(0x1007);
    unit.disable();
  });
  const Workspace workspace;
  const flow::Scene scene({.streams = {{.bytes = Rope(trace)}}},
                          {.raw = {{workspace.write("code", code), 0x1000}}});
  const EdgeCounts expected = {{{0x1000, 0x1000}, 2 * turns},
                               {{0x1000, 0x1002}, 1},
                               {{0x1002, 0x1000}, 1},
                               {{0x1000, 0x1009}, 1},
                               {{0x1009, 0x1007}, 1}};
  PhraseCounter counter(scene, ample_memo_bytes);
  for (int round = 0; round < 2; ++round) EXPECT_EQ(counter.edges_of(counter.stream), expected);
  EXPECT_TRUE(counter.has_phrases());
}

TEST(Phrases, CountEachTurnOfATightLoop) {
  using namespace std::string_literals;
  // 1000: jz 1000; 1002: jmp rax
  const Workspace workspace;
  const CodeOptions code{.raw = {{workspace.write("code", "\x74\xfe\xff\xe0"s), 0x1000}}};
  constexpr std::uint64_t loops = 20;
  for (const std::uint64_t turns : {55, 131, 132, 133, 189, 300, 5'000, 30'000}) {
    SCOPED_TRACE(turns);
    const auto trace = trace_from_1000([&](pt::Unit& unit) {
      for (std::uint64_t loop = 0; loop < loops; ++loop) {
        for (std::uint64_t turn = 0; turn <= turns; ++turn) unit.outcome(turn < turns);
        unit.indirect(0x1000);
      }
      unit.disable_before(0x1000);
    });
    const flow::Scene scene({.streams = {{.bytes = Rope(trace)}}}, code);
    const EdgeCounts expected = {{{0x1000, 0x1000}, loops * turns},
                                 {{0x1000, 0x1002}, loops},
                                 {{0x1002, 0x1000}, loops - 1}};
    PhraseCounter counter(scene, ample_memo_bytes);
    for (int round = 0; round < 2; ++round) EXPECT_EQ(counter.edges_of(counter.stream), expected);
  }
}

TEST(Phrases, RestForLongerEachTimeThatTheyKeepMissing) {
  flow::Thrift thrift(
      {.price = 10, .most_debt = 30, .most_credit = 20, .least_rest = 100, .most_rest = 400});
  const auto rest_after_misses = [&](int misses) {
    for (int i = 0; i < misses; ++i) thrift.charge_miss();
    int bytes = 0;
    for (; thrift.is_resting(); ++bytes) thrift.note_trace_bytes(1);
    return bytes;
  };
  for (const int bytes : {100, 200, 400, 400}) EXPECT_EQ(rest_after_misses(3), bytes);
  thrift.note_trace_bytes(1000);
  EXPECT_EQ(rest_after_misses(4), 0);
  EXPECT_EQ(rest_after_misses(1), 100);
}

}  // namespace
}  // namespace hwtrace::test
