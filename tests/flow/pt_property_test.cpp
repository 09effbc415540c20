// Random programs run at random through a software unit with random settings.

#include <gtest/gtest.h>

#include <random>

#include "pt/unit.h"
#include "pt_harness.h"
#include "support/workspace.h"

namespace hwtrace::test {
namespace {

class Dice {
 public:
  explicit Dice(unsigned seed) : engine_(seed) {}
  std::size_t below(std::size_t limit) { return engine_() % limit; }
  bool one_in(std::size_t count) { return below(count) == 0; }

 private:
  std::mt19937_64 engine_;
};

// Only the kinds and targets of its branches have a meaning. A direct jump or call goes forward
// and the last instruction is indirect, so every loop needs a packet.
struct RandomProgram {
  struct Instruction {
    BranchKind kind;
    Address address;
    std::size_t target;  // an index
    std::size_t odds;    // a conditional branch falls through once in so many times
  };

  RandomProgram(Dice& dice, Address start) : base(start) {
    using enum BranchKind;
    static const std::vector<std::pair<BranchKind, std::string>> forms = {
        {none, "\x90"},
        {none, "\x48\x89\xc3"},
        {none, "\xf3\xa4"},
        {none, "\x05\x02\x82\x02\x82"},
        {none, "\xc5\xfd\xfe\xc1"},
        {none, "\x31\xc0"},
        {conditional, "\x0f\x84...."},
        {conditional, "\x0f\x8f...."},
        {conditional, "\x0f\x82...."},
        {jump, "\xe9...."},
        {call, "\xe8...."},
        {call, "\xe8...."},
        {ret, "\xc3"},
        {ret, "\xc2\x08\x01"},
        {indirect_call, "\xff\xd0"},
        {syscall, "\x0f\x05"},
        {indirect_jump, "\xff\xe0"}};
    const std::size_t count = 20 + dice.below(400);
    const std::size_t usable = dice.one_in(3) ? 10 : forms.size();
    for (std::size_t i = 0; i < count; ++i) {
      const auto& [kind, form] = i + 1 == count ? forms.back() : forms[dice.below(usable)];
      const std::size_t target =
          kind == conditional ? dice.below(count) : std::min(count - 1, i + 1 + dice.below(30));
      instructions.push_back(
          {kind, base + code.size(), target, 1 + dice.below(dice.one_in(2) ? 3 : 200)});
      code += form;
    }
    for (std::size_t i = 0; i + 1 < count; ++i) {
      const Address end = instructions[i + 1].address;
      if (instructions[i].kind == none || instructions[i].kind > call ||
          instructions[i].kind == indirect_jump)
        continue;
      store(&code[end - base - 4],
            static_cast<std::int32_t>(instructions[instructions[i].target].address - end));
    }
  }

  Address base;
  std::string code;
  std::vector<Instruction> instructions;
};

pt::UnitConfig random_config(Dice& dice) {
  pt::UnitConfig config{.return_compression = !dice.one_in(3), .tsc = !dice.one_in(5)};
  config.mtc = config.tsc && dice.one_in(2);
  config.cyc = config.tsc && dice.one_in(2);
  config.clock.mtc_period = 3 * dice.below(3);
  config.psb_bytes = 128 << dice.below(7);
  config.chunk_bytes = 4096 << dice.below(3);
  return config;
}

// One thread's run, and the truth about it.
struct RandomRun {
  RandomRun(const RandomProgram& program_to_run, Dice& run_dice, const pt::UnitConfig& config,
            std::size_t length)
      : program(program_to_run),
        dice(run_dice),
        unit(config, [this](Bytes bytes) { chunks.emplace_back(bytes.begin(), bytes.end()); }) {
    unit.time(1'000'000);
    unit.enable(address());
    const std::size_t calm = 10 << dice.below(8);
    while (instructions.size() < length) {
      if (dice.one_in(calm)) unit.time(unit.now() + dice.below(3000));
      if (dice.one_in(calm * 4)) interrupt();
      execute();
    }
    unit.disable_before(address());
    unit.flush();
  }

  Address address() const { return program.instructions[at].address; }
  std::size_t anywhere() {
    return dice.below(dice.one_in(4) ? program.instructions.size() : 4) * 7 %
           program.instructions.size();
  }

  void interrupt() {
    const Address from = address();
    after_branch = false;
    if (dice.one_in(2)) {
      at = anywhere();
      return unit.interrupt(from, address());
    }
    unit.disable_before(from);
    unit.time(unit.now() + dice.below(100'000));
    unit.enable(from);
    resume_times[instructions.size()] = unit.now();
  }

  void execute() {
    using enum BranchKind;
    const auto& [kind, here, target, odds] = program.instructions[at];
    if (after_branch) ++edges[{instructions.back(), here}];
    instructions.push_back(here);
    after_branch = kind != none && kind != syscall;
    const std::size_t next = ++at;
    if (kind == indirect_call || (kind == call && target != next)) {
      stack.push_back(next);
      unit.call(address());
    }
    if (kind == conditional) {
      const bool taken = !dice.one_in(odds);
      unit.outcome(taken);
      if (taken) at = target;
      unit.reach(address());
    } else if (kind == jump || kind == call) {
      at = target;
    } else if (kind == indirect_jump || kind == indirect_call) {
      at = anywhere();
      unit.indirect(address());
    } else if (kind == ret) {
      at = stack.empty() || dice.one_in(50) ? anywhere() : stack.back();
      if (!stack.empty()) stack.pop_back();
      unit.ret(address());
    } else if (kind == syscall) {
      unit.disable();
      unit.enable(address());
    }
  }

  recording::Stream stream() const {
    const pt::UnitConfig& config = unit.config();
    recording::Stream result{.timed = config.tsc, .pt = {.clock = config.clock}};
    for (const auto& chunk : chunks) result.bytes.append(chunk);
    return result;
  }

  const RandomProgram& program;
  Dice& dice;
  std::vector<std::vector<std::uint8_t>> chunks;
  pt::Unit unit;
  std::size_t at = 0;
  std::vector<std::size_t> stack;
  bool after_branch = false;
  std::vector<Address> instructions;
  EdgeCounts edges;
  std::map<std::size_t, Ticks> resume_times;  // by the number of instructions before
};

CodeOptions code_of(const RandomProgram& program, const Workspace& workspace) {
  return {.raw = {{workspace.write("code", program.code), program.base}}};
}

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
  log.instructions.insert(log.instructions.end(), more.instructions.begin(),
                          more.instructions.end());
  log.times.insert(log.times.end(), more.times.begin(), more.times.end());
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

TEST(RandomPrograms, DamageLosesOnlyTheStretchUpToTheNextPsb) {
  const Workspace workspace;
  for (unsigned seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    Dice dice(seed);
    const RandomProgram program(dice, 0x400000);
    const RandomRun run(program, dice, {.psb_bytes = 256}, 20'000);
    recording::Stream stream = run.stream();
    std::vector<std::uint8_t> bytes(stream.bytes.size());
    stream.bytes.copy(0, bytes);
    const std::size_t damaged = dice.below(bytes.size() / 2);
    bytes[damaged] ^= 1 + dice.below(255);

    recording::Stream rest = stream;
    rest.bytes = Rope(Bytes(bytes).subspan(damaged + 1));
    stream.bytes = Rope(bytes);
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
