#include <fmt/core.h>
#include <gmock/gmock.h>

#include "support/answers.h"

namespace hwtrace::test {
namespace {

using testing::HasSubstr;
using testing::Not;

std::string record_busy(const Workspace& workspace, const std::string& arguments) {
  return workspace.output_of("gcc -O1 -g " + test_file("output/programs/busy.c") +
                             " -o program && hwtrace record --source soft -- ./program " +
                             arguments);
}

TEST(Threads, DoNotChangeAByteOfAnyAnswer) {
  for (const std::string arguments : {"1 100000", "3 50000"}) {
    const Workspace workspace;
    record_busy(workspace, arguments);
    ASSERT_GT(std::filesystem::file_size(workspace.path("hwtrace.data")), 300'000U);
    for (const std::string command :
         {"flow --fields kind", "flow --branches --fields ip,time", "calls", "calls --format tsv",
          "history", "profile", "profile --format folded", "latency wander",
          "coverage --format edges", "timeline --max-size 1M"}) {
      const auto digest = [&](const std::string& threads) {
        return workspace.output_of(
            fmt::format("hwtrace {} --threads {} | cksum", command, threads));
      };
      EXPECT_EQ(digest("1"), digest("3")) << command << " of busy " << arguments;
    }
  }
}

TEST(Shards, MergeToTheUnshardedAnswer) {
  const Workspace workspace;
  record_busy(workspace, "2 30000");
  workspace.output_of(
      "parallel --will-cite hwtrace {1} --shard {2}/5 --format part -o {1}-{2}.part ::: coverage "
      "profile ::: 1 2 3 4 5");
  const auto expect_same = [&](const std::string& command, const std::string& options) {
    const std::string whole = workspace.output_of("hwtrace " + command + " " + options);
    EXPECT_FALSE(whole.empty());
    EXPECT_TRUE(workspace.output_of("hwtrace merge --strict $(ls -r " + command + "-*) " +
                                    options) == whole)
        << command << " " << options;
  };
  for (const std::string format : {"summary", "edges", "json", "lcov", "drcov", "afl"})
    expect_same("coverage", "--format " + format);
  for (const std::string format : {"table", "folded", "pprof", "bolt", "autofdo"})
    expect_same("profile", "--format " + format);
  expect_same("profile", "--by instructions");
  EXPECT_EQ(workspace.output_of("hwtrace merge coverage-[12].part --format part -o two && hwtrace "
                                "merge two coverage-[345].part"),
            workspace.output_of("hwtrace coverage"));
  EXPECT_EQ(
      workspace.output_of(
          "for k in 1 2 3; do hwtrace flow --branches --fields ip --shard $k/3; done | cksum"),
      workspace.output_of("hwtrace flow --branches --fields ip | cksum"));

  const Outcome lacking = workspace.run("hwtrace merge --strict coverage-[1245].part");
  EXPECT_EQ(lacking.status, 3);
  EXPECT_THAT(lacking.err, HasSubstr("3/5"));
  EXPECT_THAT(workspace.run("hwtrace merge coverage-1.part coverage-1.part").err,
              HasSubstr("given twice"));
  EXPECT_THAT(workspace.run("hwtrace merge hwtrace.data").err, HasSubstr("is not a part"));
  EXPECT_THAT(workspace.run("head -c 999 two >cut; hwtrace merge cut").err, HasSubstr("cut short"));
  EXPECT_THAT(workspace.run("hwtrace merge coverage-* --format folded").err,
              HasSubstr("needs stacks"));
}

TEST(Recordings, AddUpInAMerge) {
  const Workspace workspace;
  build_and_record(workspace, "gcc -O0", "output/programs/branches.c");
  workspace.output_of(
      "hwtrace profile --format part -o a && hwtrace record --source soft -- ./program && hwtrace "
      "profile --format part -o b");
  EXPECT_THAT(workspace.output_of("hwtrace merge a b --fields symbol,calls"),
              HasSubstr("often\t1800\n"));
}

class Commands : public testing::Test {
 protected:
  Commands() { build_and_record(workspace, "gcc -O0 -g", "output/programs/branches.c"); }

  void expect_failure(const std::string& script, int status, const std::string& message) const {
    const Outcome outcome = workspace.run(script);
    EXPECT_EQ(outcome.status, status) << script;
    EXPECT_THAT(lines_of(outcome.err), testing::ElementsAre(HasSubstr(message))) << script;
  }

  Workspace workspace;
};

TEST_F(Commands, RefuseWrongCallsAndInputsInOneLine) {
  expect_failure("hwtrace calls absent.data", 1, "absent.data");
  expect_failure("hwtrace calls --tid 1", 1, "no instruction could be decoded");
  expect_failure("hwtrace flow --fields ip,colour", 2, "no field 'colour'");
  expect_failure("hwtrace profile --format flames", 2, "is not one of table|folded");
  expect_failure("hwtrace coverage --shard 3/2", 2, "--shard");
  expect_failure("hwtrace calls --time 5", 2, "FROM..TO");
  expect_failure("hwtrace calls --module absent", 2, "nothing ran in 'absent'");
}

TEST_F(Commands, WriteWholeFilesAndNeverOverARecording) {
  const std::string recording = read_file(workspace.path("hwtrace.data"));
  expect_failure("ln -s hwtrace.data link; hwtrace calls -o link", 2, "would overwrite an input");
  expect_failure("cp hwtrace.data copy; hwtrace calls copy -o hwtrace.data", 2,
                 "would overwrite a recording");
  expect_failure("hwtrace report -o program", 2, "would overwrite an input");
  expect_failure("tail -c +9 copy >trace.pt; hwtrace calls -o trace.pt", 2,
                 "overwrite a recording");
  expect_failure("mv trace.pt pt.0; echo '#' >pt.sideband; hwtrace info pt -o pt.sideband", 2,
                 "would overwrite an input");
  EXPECT_TRUE(read_file(workspace.path("hwtrace.data")) == recording);

  expect_failure("hwtrace flow >/dev/full", 1, "No space left");
  expect_failure("hwtrace --help >/dev/full", 1, "cannot write standard output");
  expect_failure("echo old >out; ulimit -f 100; hwtrace flow -o out", 1, "cannot write out");
  EXPECT_EQ(workspace.output_of("cat out; ls -A | grep -c '^\\.hwtrace' || true"), "old\n0\n");
  const Outcome cut = workspace.run("hwtrace flow | head -1");
  EXPECT_EQ(cut.status, 0);
  EXPECT_EQ(cut.err, "");
}

TEST_F(Commands, PageAndColourOnlyOnATerminal) {
  const std::string terminal =
      "TERM=xterm PAGER='sed s/^/paged:/' script -qec 'hwtrace coverage' /dev/null";
  EXPECT_THAT(workspace.output_of(terminal),
              testing::AllOf(HasSubstr("paged:"), HasSubstr("\x1b[")));
  EXPECT_THAT(workspace.output_of("NO_COLOR=1 " + terminal), Not(HasSubstr("\x1b[")));
  EXPECT_THAT(workspace.output_of("PAGER=false hwtrace coverage"),
              testing::AllOf(HasSubstr("total"), Not(HasSubstr("\x1b["))));
}

TEST_F(Commands, FilterCalls) {
  const auto calls = [&](const std::string& options) {
    return workspace.output_of("hwtrace calls --fields symbol " + options +
                               " | sort | uniq -c | xargs");
  };
  EXPECT_EQ(calls("--function main --depth 1"), "1 depth 1 main 900 often 100 seldom\n");
  EXPECT_EQ(calls("--function depth --function seldom"), "6 depth 100 seldom\n");
  EXPECT_EQ(workspace.output_of("hwtrace calls --module libc --fields module | sort -u | wc -l"),
            "1\n");
  EXPECT_EQ(workspace.output_of("hwtrace calls --min-duration 20us --format tsv"),
            workspace.output_of("hwtrace calls --format tsv | awk -F'\\t' '$7 >= 20000'"));
}

TEST_F(Commands, PrintTheFieldsOfEachRow) {
  EXPECT_THAT(workspace.output_of(
                  "hwtrace flow --branches --format tsv | grep -m1 -P '\\tcall\\t.*\\tmain\\t'"),
              testing::MatchesRegex(
                  "([0-9a-f]+)\t[0-9a-f]+\tcall\t[0-9]+\t-1\t[0-9]+\t[0-9]+\tprogram\t0\t-"
                  "1\tmain\t/.*/program\t/.*/branches.c:[0-9]+\tcall 0x[0-9a-f]+\n"));
  EXPECT_THAT(
      workspace.output_of("hwtrace calls --function main --depth 0 --format json"),
      testing::MatchesRegex(
          R"(\{"pid":[0-9]+,"tid":[0-9]+,"depth":3,"symbol":"main","module":"/.*/program","start":[0-9]+,"duration":[0-9]+,)"
          R"("instructions":[0-9]+,"stack":"_start;[^"]*;main"\}.)"));
  EXPECT_THAT(workspace.output_of("hwtrace flow --source | grep -m1 -A1 '// often'"),
              testing::ContainsRegex("branches.c:[0-9]+  sink .*\n.*often.* mov "));
  EXPECT_THAT(workspace.output_of("hwtrace flow --events --fields kind | sort -u"),
              HasSubstr("\nenabled\n"));
}

}  // namespace
}  // namespace hwtrace::test
