#include <gmock/gmock.h>

#include <csignal>

#include "support/answers.h"

namespace hwtrace::test {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;
using testing::StartsWith;

Outcome record_crash(const Workspace& workspace, const std::string& compiler,
                     const std::string& word) {
  workspace.output_of(compiler + " -g -fno-stack-protector " +
                      test_file("analysis/programs/crash.c") + " -o program");
  return workspace.run("hwtrace record --source soft -- ./program " + word);
}

std::string section(const Workspace& workspace, const std::string& name) {
  return workspace.output_of("hwtrace history --fields section,symbol | sed -n 's/^" + name +
                             "\t//p' | paste -sd' '");
}

TEST(History, ShowsTheTrueChainAfterTheStackWasOverwritten) {
  // One return address is not canonical, so the return faults; the other is, so its target does.
  for (const std::string word : {"4141414141414141", "41414141"}) {
    for (const std::string compiler : {"gcc -O0", "clang -O2"}) {
      const Workspace workspace;
      ASSERT_EQ(record_crash(workspace, compiler, word).status, 128 + SIGSEGV);
      EXPECT_THAT(section(workspace, "stack"), StartsWith("innermost middle outer main "))
          << compiler << word;
      EXPECT_THAT(section(workspace, "call"), testing::EndsWith(" fill\n"));
    }
  }
}

TEST(History, EndsAtTheFaultingLine) {
  const Workspace workspace;
  const Outcome recorded = record_crash(
      workspace, "gcc -O2 -fno-delete-null-pointer-checks -fno-isolate-erroneous-paths-dereference",
      "");
  EXPECT_THAT(recorded.err, ContainsRegex("#0 +innermost +crash.c:[0-9]+"));
  const std::string text = workspace.output_of("hwtrace history");
  EXPECT_THAT(text, HasSubstr("killed by signal 11"));
  EXPECT_THAT(text, ContainsRegex("ends before [0-9a-f]+ innermost[^:]*: mov "));
  EXPECT_THAT(text,
              ContainsRegex("#0 +innermost +crash.c:[0-9]+ [^\n]*the null store\n +#1 +middle"));
  EXPECT_THAT(text, testing::EndsWith("the null store\n"));
}

TEST(FullHistory, HasLinesOfTheSystemsLibrariesOnlyOnRequest) {
  const Workspace workspace;
  record_crash(workspace, "gcc -O0", "41414141");
  const std::string command = "hwtrace history --fields symbol,line";
  const std::string usual = workspace.output_of(command);
  EXPECT_THAT(usual, ContainsRegex("\nmain\t[^\n]*crash.c:"));
  EXPECT_THAT(usual, HasSubstr("\n__libc_start_main\t\n"));
  EXPECT_THAT(workspace.output_of(command + " --system-lines"),
              ContainsRegex("\n__libc_start_main\t[^\n]*libc-start.c:"));
}

TEST(History, EndsAtASnapshotsTrigger) {
  const Workspace workspace;
  workspace.write("spin.c", R"(
    static volatile long sink;
    void before(void) { for (int i = 0; i < 100; ++i) ++sink; }
    void trigger(void) { ++sink; }
    void after(void) { ++sink; }
    int main(void) { before(); trigger(); for (int i = 0; i < 3000000; ++i) after(); return 0; })");
  workspace.output_of(
      "gcc -O0 spin.c && hwtrace record --source soft --ring 16K --snapshot-at trigger -- ./a.out");
  EXPECT_THAT(workspace.output_of("hwtrace history"),
              ContainsRegex("snapshot: .*#0 +trigger[^\n]*\n +#1 +main"));
  const std::string calls = workspace.output_of("hwtrace calls --fields symbol");
  EXPECT_THAT(calls, HasSubstr("before\n"));
  EXPECT_THAT(calls, testing::Not(HasSubstr("after\n")));
}

}  // namespace
}  // namespace hwtrace::test
