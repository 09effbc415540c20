#include <fmt/core.h>
#include <gmock/gmock.h>

#include "base/bytes.h"
#include "capture/known_program.h"
#include "capture/places.h"
#include "pt/monitor.h"
#include "recording/perf_writer.h"
#include "support/workspace.h"

namespace hwtrace::test {
namespace {

struct TimingMode {
  const char* name;
  bool mtc;
  bool cyc;
  Ticks precision;
};

class UnitTime : public testing::TestWithParam<TimingMode> {};

// The code is a copy in the recording, and a tick is a nanosecond.
TEST_P(UnitTime, StockPerfAndWeGiveEachIndirectCallItsTime) {
  const TimingMode mode = GetParam();
  const Workspace workspace;
  const capture::KnownProgram program(4000);
  const pt::UnitConfig config{
      .mtc = mode.mtc, .cyc = mode.cyc, .psb_bytes = 2048, .chunk_bytes = 3000};
  recording::PerfWriter writer(
      workspace.path("hwtrace.data"),
      {.config = rtit::enable | rtit::branches | rtit::tsc | (mode.mtc ? rtit::mtc : 0) |
                 (mode.cyc ? rtit::cyc : 0) | config.clock.mtc_period << rtit::mtc_period_shift,
       .rate = TickRate{},
       .tsc_ctc_numerator = config.clock.tsc_ctc_numerator,
       .tsc_ctc_denominator = config.clock.tsc_ctc_denominator,
       .nominal_ratio = config.clock.nominal_ratio});
  writer.write({1, {7, 7}, sideband::Name{"known", true}});
  writer.write({2, {7, 7}, sideband::Code{program.code().first, program.file(), "//anon"}});
  recording::StreamPosition stream{.pid = 7, .tid = 7};
  pt::Unit unit(config, [&](Bytes packets) { writer.write_trace(stream, packets); });
  const pt::Gate gate;
  pt::Monitor monitor(unit, gate);

  const auto& steps = program.steps();
  std::vector<Ticks> truth;
  unit.time(1'000'000);
  monitor.reach(steps.front().at);
  for (std::size_t index = 0; index + 1 < steps.size(); ++index) {
    if (steps[index].kind == BranchKind::indirect_call) {
      // Now and then there are more MTCs in between than their 8 bits can count.
      unit.time(unit.now() + (truth.size() % 97 == 0 ? 300'000 : 40 + index % 1500));
      truth.push_back(unit.now());
    }
    if (steps[index].kind != BranchKind::none)
      monitor.branch(steps[index].kind, steps[index].next, steps[index + 1].at);
  }
  monitor.leave();
  unit.flush();
  writer.finish();

  const Address call =
      std::ranges::find(steps, BranchKind::indirect_call, &capture::KnownProgram::Step::kind)->at;
  for (const char* decoder : {"perf script -i hwtrace.data --itrace=b --ns -F time,ip | tr -d .:",
                              "hwtrace flow --strict --fields time,ip"}) {
    const auto times = lines_of(workspace.output_of(
        fmt::format("{} | awk '$2 == \"{:x}\" {{ print $1 }}'", decoder, call)));
    ASSERT_EQ(times.size(), truth.size()) << decoder;
    for (std::size_t index = 0; index < truth.size(); ++index) {
      ASSERT_NEAR(std::stod(times[index]), truth[index], mode.precision)
          << decoder << ", call " << index;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Modes, UnitTime,
                         testing::Values(TimingMode{"tsc", false, false, 1},
                                         TimingMode{"mtc", true, false, 512},
                                         TimingMode{"cyc", false, true, 1},
                                         TimingMode{"mtc_cyc", true, true, 1}),
                         [](const auto& mode) { return mode.param.name; });

std::string parsed_range(const std::string& text) {
  const capture::Selector selector = capture::selectors_of({.filters = {text}}).at(0);
  const auto show = [](const std::optional<capture::Place>& place) {
    return place ? fmt::format("{}+{:x}", place->symbol, place->offset) : "";
  };
  return fmt::format("{}|{}|{}", show(selector.first), show(selector.end), selector.file);
}

TEST(Places, DashesAndHexWordsAreReadAsMeant) {
  EXPECT_EQ(parsed_range("@ld-linux-x86-64.so.2"), "||ld-linux-x86-64.so.2");
  EXPECT_EQ(parsed_range("add@lib-x.so"), "add+0||lib-x.so");
  EXPECT_EQ(parsed_range("a+16@lib-x.so-b+0x20@lib-x.so"), "a+10|b+20|lib-x.so");
  EXPECT_EQ(parsed_range("401000-ffffffff81000000"), "+401000|+ffffffff81000000|");
  EXPECT_EQ(parsed_range("Vec::operator-"), "Vec::operator-+0||");
  EXPECT_THROW(parsed_range("0x20-0x10"), UsageError);
  EXPECT_THROW(parsed_range("a@one-b@other"), UsageError);
}

}  // namespace
}  // namespace hwtrace::test
