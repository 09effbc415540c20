#include <fmt/core.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <map>
#include <set>

#include "support/answers.h"

namespace hwtrace::test {
namespace {

using testing::Contains;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

// The names that a stripped copy's functions have in the original.
std::map<std::string, std::string> true_names(const Workspace& workspace) {
  std::map<std::string, std::string> names;
  for (const Row& row : rows_of(workspace.output_of(
           R"(nm original | awk '$2 ~ /[tT]/ {sub(/^0+/, ""); print $1 "\t" $3}')"))) {
    names["sub_" + row[0]] = row[1];
  }
  return names;
}

// The stack of each call of mark(), with each run of library frames as one "*".
std::vector<std::string> marked_stacks(const Workspace& workspace,
                                       const std::map<std::string, std::string>& renamed = {}) {
  const auto rows =
      rows_of(workspace.output_of("hwtrace calls --strict --fields symbol,module,stack"));
  std::map<std::string, std::string> own;
  for (const Row& row : rows) {
    if (row[1].ends_with("/program"))
      own[row[0]] = renamed.contains(row[0]) ? renamed.at(row[0]) : row[0];
  }
  std::vector<std::string> stacks;
  for (const Row& row : rows) {
    if (!own.contains(row[0]) || own[row[0]] != "mark") continue;
    std::string stack;
    for (const std::string& frame : split(row[2].substr(0, row[2].rfind(';')), ';')) {
      const std::string name = own.contains(frame) && own[frame] != "_start" ? own[frame] : "*";
      if (name != "*" || !stack.ends_with("*")) stack += (stack.empty() ? "" : ";") + name;
    }
    stacks.push_back(stack);
  }
  return stacks;
}

struct Build {
  std::string name;
  std::string compiler;
  std::string source = "stacks.c";
};

void PrintTo(const Build& build, std::ostream* out) { *out << build.compiler; }

class Stacks : public testing::TestWithParam<Build> {};

TEST_P(Stacks, EqualTheTruthAtEachMarkWithSymbolsAndWithout) {
  const Workspace workspace;
  const auto truth = lines_of(
      build_and_record(workspace, GetParam().compiler, "analysis/programs/" + GetParam().source));
  ASSERT_GT(truth.size(), 10U);
  EXPECT_EQ(marked_stacks(workspace), truth);
  EXPECT_EQ(workspace.run("hwtrace calls --fields stack >/dev/null").err, "");

  workspace.output_of(
      "cp program original && strip program && hwtrace record --source soft -- ./program");
  EXPECT_EQ(marked_stacks(workspace, true_names(workspace)), truth);
}

const std::string retpolines = "gcc -O2 -fcf-protection=none ";

INSTANTIATE_TEST_SUITE_P(
    Compilers, Stacks,
    testing::Values(
        Build{"gcc_O0", "gcc -O0"}, Build{"gcc_O2", "gcc -O2"}, Build{"clang_O0", "clang -O0"},
        Build{"clang_O2", "clang -O2"},
        Build{"gcc_thunks", retpolines + "-mindirect-branch=thunk -mfunction-return=thunk"},
        Build{"gcc_inline_thunks",
              retpolines + "-mindirect-branch=thunk-inline -mfunction-return=thunk-inline"},
        Build{"clang_retpolines", "clang -O2 -mretpoline"},
        Build{"gcc_O0_exceptions", "g++ -O0", "exceptions.cpp"},
        Build{"gcc_O2_exceptions", "g++ -O2", "exceptions.cpp"},
        Build{"clang_O0_exceptions", "clang++ -O0", "exceptions.cpp"},
        Build{"clang_O2_exceptions", "clang++ -O2", "exceptions.cpp"}),
    [](const auto& each) { return each.param.name; });

TEST(StackDepth, StaysFlatThroughLongJumpsAndTailCalls) {
  const Workspace workspace;
  build_and_record(workspace, "gcc -O2", "analysis/programs/stacks.c");
  std::map<std::string, std::set<std::string>> depths;
  std::map<std::string, std::size_t> calls;
  for (const Row& row : rows_of(workspace.output_of("hwtrace calls --fields symbol,depth,flags"))) {
    depths[row[0]].insert(row[1]);
    ++calls[row[0] + " " + row[2]];
  }
  EXPECT_EQ(depths["jump_a"].size(), 1U);
  EXPECT_EQ(calls["jump_a unwound"], 1000U);
  EXPECT_EQ(depths["even"].size(), 1U);
  EXPECT_EQ(depths["odd"], depths["even"]);
  EXPECT_EQ(calls["odd tail"], 50'001U);
}

TEST(Retpolines, StayInTheFlowAsTheyRan) {
  const Workspace workspace;
  build_and_record(workspace, retpolines + "-mindirect-branch=thunk", "analysis/programs/stacks.c");
  EXPECT_THAT(workspace.output_of("hwtrace flow --branches --fields kind,symbol | sort -u"),
              HasSubstr("return\t__x86_indirect_thunk_rax"));
  EXPECT_THAT(workspace.output_of("hwtrace calls --fields symbol | sort -u"),
              Not(HasSubstr("__x86_indirect_thunk")));
}

TEST(LibraryCalls, HaveTheSameNameAndDepthHoweverTheyAreLinked) {
  const Workspace workspace;
  workspace.write("twice.c",
                  "#include <stdio.h>\nint main(void) { puts(\"a\"); puts(\"b\"); return 0; }\n");
  for (const std::string options :
       {"-Wl,-z,lazy", "-Wl,-z,now", "-fno-plt", "-fcf-protection -Wl,-z,ibtplt"}) {
    auto rows = lines_of(workspace.output_of(
        "gcc -O1 twice.c " + options +
        " && hwtrace record --source soft -- ./a.out >/dev/null &&"
        "hwtrace calls --function main --depth 1 --fields stack,flags | sed 's/.*;main/main/'"));
    EXPECT_THAT(rows, Each(Not(HasSubstr("plt")))) << options;
    EXPECT_EQ(std::ranges::count(rows, "main;puts\t"), 2)
        << options << testing::PrintToString(rows);
  }
}

TEST(RootOfAStack, GrowsAsFunctionsReturn) {
  const Workspace workspace;
  build_and_record(workspace, "gcc -O2", "analysis/programs/stacks.c");
  const std::string from =
      lines_of(workspace.output_of("hwtrace calls --function compare --depth 0 --fields start"))[0];
  const std::string calls =
      "hwtrace calls --function mark --depth 0 --fields stack --time " + from + ".. ";
  const auto stacks = lines_of(workspace.output_of(calls));
  EXPECT_THAT(stacks, Contains(testing::MatchesRegex(".*main;callbacks;.*compare;mark")));
  EXPECT_THAT(stacks.back(), testing::EndsWith("main;mark"));
}

// A --depth that leaves out nothing makes it decode again, and enter the roots from the start.
TEST(RootOfAStack, IsListedInOnePassAsInTwo) {
  const Workspace workspace;
  build_and_record(workspace, "gcc -O2 -g", "analysis/programs/stacks.c");
  const std::string from =
      lines_of(workspace.output_of("hwtrace calls --function compare --depth 0 --fields start"))[0];
  for (const char* format : {"", "--lines", "--fields depth,symbol,start,duration,flags"}) {
    const std::string calls = fmt::format("hwtrace calls --time {}.. {}", from, format);
    const std::string once = workspace.output_of(calls);
    EXPECT_THAT(once, testing::ContainsRegex("callbacks[^\n]*entry-unseen"));
    EXPECT_EQ(once, workspace.output_of(calls + " --depth 9999")) << format;
  }
}

TEST(CallListing, NeedsNoRoomForATemporaryFileAndLeavesNone) {
  const Workspace workspace;
  workspace.output_of("hwtrace record --source soft -- sh -c 'seq 40000 | sort -rn' >/dev/null");
  const auto sum_after = [&](std::string_view setting, int threads) {
    return workspace.output_of(
        fmt::format("({}; hwtrace calls --threads {} 2>&1; echo $?) | cksum", setting, threads));
  };
  const std::string spilled = sum_after("mkdir spill; export TMPDIR=spill", 1);
  EXPECT_EQ(workspace.output_of("ls -A spill"), "");
  EXPECT_GT(std::stoul(split(spilled, ' ')[1]), 10'000'000U);
  for (const int threads : {1, 3}) {
    for (const char* setting : {"true", "export TMPDIR=absent", "ulimit -f 16"})
      EXPECT_EQ(sum_after(setting, threads), spilled) << setting << ", " << threads << " threads";
  }
}

// With --inline each step is followed by itself, and with no DWARF that is all that it changes.
void expect_the_same_from_forests_as_from_steps(const Workspace& workspace) {
  for (const char* command : {"calls --fields depth,symbol,start,duration,instructions,flags",
                              "calls", "profile --format tsv", "timeline --max-size 64K"}) {
    const auto sum_with = [&](std::string_view options) {
      return workspace.output_of(
          fmt::format("hwtrace {} {} -o out && cksum <out", command, options));
    };
    const std::string of_steps = sum_with("--inline --threads 1");
    EXPECT_EQ(sum_with("--threads 1"), of_steps) << command;
    EXPECT_EQ(sum_with("--threads 3"), of_steps) << command;
  }
}

TEST(Forests, MeanWhatTheirStepsDoAmidWaitsAndCoroutines) {
  const Workspace workspace;
  build_and_record(workspace, "gcc -O2 -static -s", "analysis/programs/stacks.c",
                   "--timing cycles");
  expect_the_same_from_forests_as_from_steps(workspace);
}

TEST(FullStacks, OverflowAtTheSameCallInAForestAsAlone) {
  const Workspace workspace;
  workspace.write("deep.c", R"(
    void leaf(void) {}
    void twig(void) { leaf(); leaf(); }
    void down(int left) { twig(); if (left) down(left - 1); twig(); }
    int main(void) { down(1050000); })");
  workspace.output_of("gcc -static -Wl,-S deep.c && ulimit -s 65536 && hwtrace record -- ./a.out");
  EXPECT_THAT(workspace.run("hwtrace calls --depth 0").err, HasSubstr("past the limit"));
  expect_the_same_from_forests_as_from_steps(workspace);
}

TEST(InlinedFunctions, AreFramesOnRequest) {
  const Workspace workspace;
  build_and_record(workspace, "gcc -O2 -g", "analysis/programs/requests.c");
  const std::string stacks = "hwtrace calls --function slow_path --depth 0 --fields stack,line ";
  EXPECT_THAT(workspace.output_of(stacks),
              testing::ContainsRegex(";main;slow_path\t.*/requests.c:[0-9]+\n"));
  const auto inlined = lines_of(workspace.output_of(
      "hwtrace calls --inline --function checksum --fields stack,flags | sort -u"));
  EXPECT_THAT(inlined, ElementsAre(testing::EndsWith(";main;handle;parse;checksum\tinlined")));
}

// The frames whose names begin with `prefix`, at each call of `mark` that is not uncertain.
std::multiset<std::string> own_frames(const Workspace& workspace, const std::string& mark,
                                      const std::string& prefix) {
  std::multiset<std::string> stacks;
  for (const std::string& line : lines_of(
           workspace.output_of("hwtrace calls --strict --depth 0 --fields flags,stack --function " +
                               mark + " | sed -n '/^[^\t]*uncertain/!s/.*\t//p'"))) {
    std::string stack;
    for (const std::string& frame : split(line, ';')) {
      // Go's unwinder hides the wrappers that its compiler makes for `go` statements.
      if (frame.starts_with(prefix) && !frame.contains(".func"))
        stack += (stack.empty() ? "" : ";") + frame;
    }
    stacks.insert(stack);
  }
  return stacks;
}

TEST(FullStacks, FollowRustPanics) {
  for (const std::string level : {"0", "2"}) {
    const Workspace workspace;
    workspace.output_of("PATH=/usr/bin:$PATH rustc -C opt-level=" + level + " " +
                        test_file("analysis/programs/panics.rs") + " -o program");
    const auto truth = lines_of(workspace.output_of("hwtrace record --source soft -- ./program"));
    ASSERT_EQ(truth.size(), 9U);
    EXPECT_EQ(own_frames(workspace, "mark", "own_"), std::multiset(truth.begin(), truth.end()))
        << level;
  }
}

TEST(FullStacks, FollowGoroutinesAsGosUnwinderDoes) {
  const Workspace workspace;
  for (const auto& [linking, threads] : {std::pair("", "1"), {"", "4"}, {"-s", "4"}}) {
    const auto printed = lines_of(workspace.output_of(
        fmt::format("go build -ldflags={} -o program {} && GOMAXPROCS={} hwtrace record --source "
                    "soft -- ./program",
                    linking, test_file("analysis/programs/goroutines.go"), threads)));
    const std::multiset truth(printed.begin(), printed.end());
    ASSERT_EQ(truth.size(), 44U);
    // Scheduling differs from run to run, and now and then a switch fits two goroutines.
    const auto certain = own_frames(workspace, "main.mark", "main.own");
    EXPECT_TRUE(std::ranges::includes(truth, certain)) << testing::PrintToString(certain);
    const bool guessed =
        workspace.run("hwtrace calls --depth 0").err.contains("several coroutines");
    EXPECT_TRUE(guessed || certain == truth) << testing::PrintToString(certain);
  }
}

}  // namespace
}  // namespace hwtrace::test
