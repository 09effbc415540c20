#include "soft/harness.h"

namespace hwtrace::test {
namespace {

class Exactness : public TracingTest {
 protected:
  void expect_recorded(const std::string& options, const std::string& command, const Flows& truth) {
    EXPECT_TRUE(same_flows(record_unchanged(options, command), truth)) << options;
    EXPECT_TRUE(same_flows(flows_by_perf(), truth)) << "perf, " << options;
  }

  void expect_soft_gives(const std::string& command, const Flows& truth) {
    // Each of these translates calls and returns in another way.
    expect_recorded("--source soft", command, truth);
    expect_recorded("--source soft --timing cycles", command, truth);
    expect_recorded("--source soft --timing none --no-return-compression", command, truth);
  }

  void expect_both_sources_exact(const std::string& command) {
    const Flows truth = flows_by_stepping(command);
    expect_recorded("--source step", command, truth);
    expect_soft_gives(command, truth);
  }
};

using FullExactness = Exactness;

TEST_F(Exactness, Threads) {
  build("threads");
  expect_both_sources_exact("./threads");
}

TEST_F(Exactness, Signals) {
  build("signals", "-static-pie");
  expect_both_sources_exact("./signals");
}

TEST_F(Exactness, ForkAndExec) {
  build("children");
  expect_both_sources_exact("./children");
}

TEST_F(Exactness, Vdso) {
  build("vdso", "-static -s");
  expect_both_sources_exact("./vdso");
}

TEST_F(Exactness, GeneratedCode) {
  build("generated_code");
  const Flows truth = flows_by_stepping("./generated_code");
  for (const char* options : {"--source step", "--source soft", "--source soft --timing none"}) {
    EXPECT_TRUE(same_flows(record_unchanged(options, "./generated_code"), truth)) << options;
  }
}

TEST_F(Exactness, OddTransfersAndBadTargets) {
  build("odd_control");
  expect_soft_gives("./odd_control", record_unchanged("--source step", "./odd_control"));
}

TEST_F(FullExactness, Dlopen) {
  build("plugin", "-shared -fPIC -DFIRST && mv plugin first.so");
  build("plugin", "-shared -fPIC && mv plugin second.so");
  build("plugins", "");
  ASSERT_EQ(workspace_.run("./plugins").status, 0) << "the libraries are at different addresses";
  expect_both_sources_exact("./plugins");
}

// With -l it would read the clock, whose code takes other branches from run to run.
TEST_F(FullExactness, Ls) { expect_both_sources_exact("/bin/ls -Fis /usr"); }

}  // namespace
}  // namespace hwtrace::test
