#include <fmt/core.h>

#include "soft/harness.h"
#include "soft/program_generator.h"

namespace hwtrace::test {
namespace {

class GeneratedPrograms : public TracingTest {
 protected:
  // Data is at a low address, near the code cache or far from it, and is reached in three ways.
  void generate(unsigned seed, unsigned rounds) const {
    const std::array<const char*, 3> layouts = {"-static", "-static-pie",
                                                "-static -Wl,-Ttext-segment=0x555500000000"};
    workspace_.write("generated.s", generate_program(seed, rounds));
    workspace_.output_of(
        fmt::format("cc -nostdlib {} generated.s -o generated", layouts[seed % 3]));
  }

  void expect_soft_equals_step(unsigned seed) const {
    SCOPED_TRACE(fmt::format("seed {}", seed));
    generate(seed, 2);
    const Flows stepped = record_unchanged("--source step", "./generated");
    for (const char* options : {"--source soft", "--source soft --timing cycles"}) {
      EXPECT_TRUE(same_flows(record_unchanged(options, "./generated"), stepped)) << options;
    }
    const Outcome untraced = workspace_.run(repeatably("./generated"));
    EXPECT_EQ(untraced.status, 7);
    EXPECT_EQ(record("--source soft --start-at 1", "./generated").out, untraced.out);
  }

  // The timer's handler is a RET to the instructions that return from any handler, three in all.
  // Finding where a signal arrived tests the way back from each translated instruction.
  void expect_signals_change_nothing(unsigned seed, const std::string& options) const {
    SCOPED_TRACE(fmt::format("seed {} {}", seed, options));
    generate(seed, 150);
    const Flows calm = record_unchanged(options, "./generated");
    const std::string without_timer = workspace_.run(repeatably("./generated")).out;
    ASSERT_EQ(record(options, "./generated timer").out, without_timer);
    Flows interrupted = flows_by_hwtrace();
    const std::uint64_t handler = calm[0][0] - 8;
    Flow flow;
    for (std::size_t i = 0; i < interrupted[0].size(); ++i) {
      interrupted[0][i] == handler ? void(i += 2) : flow.push_back(interrupted[0][i]);
    }
    EXPECT_LT(flow.size(), interrupted[0].size()) << "no signal came";
    EXPECT_TRUE(same_flows({flow}, calm));
  }
};

using FullGeneratedPrograms = GeneratedPrograms;

TEST_F(GeneratedPrograms, SoftEqualsStep) {
  for (unsigned seed = 0; seed < 6; ++seed) expect_soft_equals_step(seed);
}

TEST_F(GeneratedPrograms, SignalsAtAnyInstructionChangeNothing) {
  expect_signals_change_nothing(1, "--source soft");
  expect_signals_change_nothing(2, "--source soft --no-return-compression");
}

TEST_F(FullGeneratedPrograms, SoftEqualsStep) {
  for (unsigned seed = 6; seed < 60; ++seed) expect_soft_equals_step(seed);
}

TEST_F(FullGeneratedPrograms, SignalsAtAnyInstructionChangeNothing) {
  for (unsigned seed = 3; seed < 15; ++seed) {
    expect_signals_change_nothing(seed,
                                  seed % 4 ? "--source soft" : "--source soft --timing cycles");
  }
}

}  // namespace
}  // namespace hwtrace::test
