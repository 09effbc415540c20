#include <gmock/gmock.h>

#include "support/answers.h"

namespace hwtrace::test {
namespace {

using testing::HasSubstr;

TEST(Latency, NamesTheCalleeAtFaultEvenIfItIsATailCall) {
  for (const std::string compiler : {"gcc -O0", "gcc -O2", "clang -O2"}) {
    const Workspace workspace;
    build_and_record(workspace, compiler, "analysis/programs/requests.c");
    const bool is_tail_call =
        workspace.output_of("hwtrace calls --function slow_path --depth 0 --fields flags") ==
        "tail\n";
    EXPECT_EQ(is_tail_call, compiler.ends_with("2")) << compiler;

    const Row row =
        rows_of(workspace.output_of("hwtrace latency handle --fields calls,p50,max,callee"))[0];
    EXPECT_EQ(row[0], "10000");
    EXPECT_LT(std::stoull(row[1]), 1'000'000U);
    EXPECT_GE(std::stoull(row[2]), 299'000'000U);
    EXPECT_EQ(row[3], "slow_path") << compiler;
    EXPECT_THAT(workspace.output_of("hwtrace latency handle"),
                HasSubstr("is in slow_path, which the median call does not call"));
  }
}

TEST(Latency, CountsInstructionsOnRequest) {
  const Workspace workspace;
  build_and_record(workspace, "gcc -O0", "analysis/programs/requests.c");
  const std::string instructions =
      lines_of(workspace.output_of("hwtrace calls --function reply --fields instructions"))[0];
  EXPECT_EQ(workspace.output_of("hwtrace latency reply --by instructions --fields calls,min,max"),
            "9999\t" + instructions + "\t" + instructions + "\n");
}

TEST(FunctionNames, ThatFitNoneOrSeveralGetAMessageThatSaysSo) {
  const Workspace workspace;
  workspace.write(
      "other.c",
      "static __attribute__((constructor, noipa)) void reply(void) { __asm__(\"\"); }\n");
  build_and_record(workspace, "gcc -O2 -g other.c", "analysis/programs/requests.c");
  const auto message = [&](const std::string& name) {
    const Outcome outcome = workspace.run("hwtrace latency " + name);
    EXPECT_EQ(outcome.status, 2) << name;
    return outcome.err;
  };
  EXPECT_THAT(message("Handl"), testing::AllOf(HasSubstr("unknown function"), HasSubstr("handle")));
  EXPECT_THAT(message("never_called"), HasSubstr("was not called"));
  EXPECT_THAT(message("checksum"), HasSubstr("inlined"));
  const std::string ambiguous = message("reply");
  ASSERT_THAT(ambiguous, HasSubstr("is ambiguous; choose one of 0x"));
  const std::string choice = lines_of(ambiguous.substr(ambiguous.rfind(' ') + 1))[0];
  EXPECT_EQ(workspace.output_of("hwtrace latency --fields calls " + choice), "9999\n");
  EXPECT_EQ(workspace.output_of("hwtrace latency --fields calls --inline checksum"), "10000\n");
}

TEST(FunctionNames, MatchClones) {
  const Workspace workspace;
  workspace.write("clones.c", R"(
    static volatile int sink;
    static __attribute__((noinline)) void scale(int by, int unused) { for (int i = 0; i < by; ++i) sink += by; }
    int main(void) { for (int i = 0; i < 5; ++i) scale(100, i); return 0; })");
  workspace.output_of("gcc -O2 clones.c && hwtrace record --source soft -- ./a.out");
  ASSERT_THAT(workspace.output_of("hwtrace calls --function scale --fields symbol"),
              HasSubstr("scale.constprop"));
  EXPECT_EQ(workspace.output_of("hwtrace latency scale --fields calls"), "5\n");
}

}  // namespace
}  // namespace hwtrace::test
