#include <fmt/core.h>
#include <gmock/gmock.h>
#include <unistd.h>

#include "soft/harness.h"

namespace hwtrace::test {
namespace {

using testing::HasSubstr;

// The program itself fails unless it comes to run in place, with no stop at its system calls.
class Coasting : public TracingTest {
 protected:
  void SetUp() override { build("coaster", "-no-pie"); }

  // The same as the lines that match in the whole flow of a run that does not wait.
  void expect_exact(const std::string& scene, const std::string& lines,
                    const std::vector<std::string>& controls) const {
    const std::string list = "hwtrace flow --strict --fields module,symbol,asm";
    const std::string order = scene == "others" || scene == "crowd" ? " | sort" : "";
    const Outcome whole = record("--source soft", "./coaster " + scene + " brief");
    const std::string expected =
        workspace_.output_of(fmt::format("{} | grep -P '{}'{}", list, lines, order));
    for (const std::string& options : controls) {
      const Outcome outcome = record("--source soft " + options, "./coaster " + scene);
      EXPECT_EQ(outcome.out, whole.out) << options;
      EXPECT_EQ(outcome.status, 0) << options << "\n" << outcome.err;
      EXPECT_EQ(workspace_.output_of(list + order), expected) << options;
    }
  }

  // With a breakpoint at its start, and with INT3 all over it.
  void expect_cold_function(const std::string& scene) const {
    const std::string range = workspace_.output_of(
        "nm -S coaster | grep ' cold$' | (read start size _; "
        "printf '%#x-%#x' 0x$start $((0x$start + 0x$size)))");
    expect_exact(scene, "\\tcold\\t", {"--filter cold", "--filter " + range});
  }
};

TEST_F(Coasting, CatchesReturnsAndJumpsIntoTheFilter) { expect_cold_function("frames"); }
TEST_F(Coasting, CatchesThreadsAndChildren) { expect_cold_function("others"); }
TEST_F(Coasting, MissesNoCallOfManyThreads) { expect_cold_function("crowd"); }
TEST_F(Coasting, SeesCodeThatChangedMeanwhile) { expect_cold_function("code"); }

TEST_F(Coasting, LeavesTheProgramsSigtrapAlone) {
  expect_cold_function("handler");
  expect_cold_function("ignored");
}

TEST_F(Coasting, CatchesALibraryEachTimeItIsLoaded) {
  build("plugin", "-shared -fPIC -DFIRST && mv plugin first.so");
  expect_exact("libraries", "first.so\\t", {"--filter @first.so"});
  expect_exact("libraries", "first.so\\tcompute\\t", {"--filter compute"});
}

TEST_F(Coasting, WaitsForAnyNumberOfTriggers) {
  const Outcome outcome = record(
      "--source soft --start-at frames --start-at others --start-at traps --start-at cold "
      "--start-at libraries --start-at sandbox --stop-at coast",
      "./coaster handler");
  EXPECT_EQ(outcome.out, "1\nhandled\n");
  EXPECT_THAT(workspace_.output_of("hwtrace flow --strict --fields symbol | uniq"),
              testing::StartsWith("traps\n"));
}

TEST_F(Coasting, RangeMayBeginInsideAnInstruction) {
  const Outcome outcome = record("--source soft --filter cold+1-cold+9", "./coaster frames");
  EXPECT_EQ(outcome.out, "");
  EXPECT_EQ(outcome.status, 0) << outcome.err;
}

TEST_F(Coasting, SandboxThatCameUnseenIsRespected) {
  const Outcome outcome = record("--source soft --filter cold", "./coaster sandbox");
  EXPECT_EQ(outcome.out, "survived\n");
  EXPECT_THAT(outcome.err, HasSubstr("seccomp"));
}

TEST_F(Coasting, SetuidProgramKeepsItsPrivileges) {
  if (geteuid() != 0) GTEST_SKIP() << "only root can make a setuid program";
  workspace_.output_of("cp /usr/bin/id id && chown 1 id && chmod 4755 id");
  if (workspace_.run(unprivileged("./id -u")).out != "1\n") GTEST_SKIP() << "mounted nosuid";
  const Outcome outcome = workspace_.run(
      unprivileged("./hwtrace record --source soft --filter cold -- ./coaster exec"));
  EXPECT_EQ(outcome.out, "1\n");
  EXPECT_THAT(outcome.err, HasSubstr("setuid"));
}

}  // namespace
}  // namespace hwtrace::test
