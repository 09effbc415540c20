#include "hwtrace/fork_server.h"

#include <gmock/gmock.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <map>

#include "soft/harness.h"

namespace hwtrace::test {
namespace {

using Map = std::vector<std::uint8_t>;

class Fuzzing : public TracingTest {
 protected:
  RecordOptions options_for(const std::string& source) const {
    build("plugin", "-shared -fPIC -DFIRST");
    build("fuzzed", "-Wl,-z,now");
    return {.source = source,
            .command = {workspace_.path("fuzzed"), workspace_.path("plugin"),
                        workspace_.path("input")}};
  }

  std::pair<int, Map> run(ForkServer& server, char input) const {
    workspace_.write("input", std::string(1, input));
    Map map(1 << 16);
    const std::int32_t pid = server.start_run();
    if (input == 'h') kill(pid, SIGKILL);
    const int status = server.finish_run(map);
    return {WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status), std::move(map)};
  }

  static constexpr const char* afl_settings =
      "export AFL_NO_UI=1 AFL_SKIP_CPUFREQ=1 AFL_I_DONT_CARE_ABOUT_MISSING_CRASHES=1 "
      "AFL_NO_AFFINITY=1 AFL_BENCH_UNTIL_CRASH=1\n";
};

using FullFuzzing = Fuzzing;

TEST_F(Fuzzing, NoRunAffectsTheNext) {
  ForkServer server(options_for("soft"));
  const std::map<char, int> statuses = {{'-', 7}, {'c', -SIGABRT}, {'h', -SIGKILL}, {'t', 0},
                                        {'f', 1}, {'l', 9},        {'p', 9}};
  std::map<char, Map> first_maps;
  for (const char input : std::string("-c-h-t-f-l-p-plftchll-")) {
    const auto [status, map] = run(server, input);
    EXPECT_EQ(status, statuses.at(input)) << input;
    if (input == '-' || input == 'c' || input == 'l') {
      EXPECT_TRUE(first_maps.emplace(input, map).first->second == map) << input;
    }
  }
  EXPECT_GT(std::ranges::count(first_maps['-'], 1), 100);
  EXPECT_FALSE(first_maps['-'] == first_maps['c']);
}

TEST_F(Fuzzing, MapDependsOnNeitherSourceNorLoadAddress) {
  RecordOptions options = options_for("soft");
  options.filters = {"@fuzzed"};
  std::vector<Map> maps;
  for (const char* source : {"soft", "step"}) {
    options.source = source;
    ForkServer server(options);
    maps.push_back(run(server, '-').second);
  }
  EXPECT_GT(std::ranges::count(maps[0], 1), 5);
  EXPECT_TRUE(maps[0] == maps[1]);
}

// As a hardware source does, it attaches to each run and leaves running it to the kernel.
class AttachingSource final : public Source {
 public:
  AttachingSource(Recorder& recorder, std::vector<std::int32_t>& attached)
      : recorder_(recorder), attached_(attached) {}

  void start() override { attached_.push_back(recorder_.options().pid.value()); }
  bool poll(std::chrono::milliseconds /*timeout*/) override {
    siginfo_t end{};
    return waitid(P_PID, attached_.back(), &end, WEXITED | WNOWAIT) != 0;
  }
  void flush() override {}
  void stop() override {}

 private:
  Recorder& recorder_;
  std::vector<std::int32_t>& attached_;
};

TEST_F(Fuzzing, AnyProcessSourceAttachesToEachRun) {
  std::vector<std::int32_t> attached;
  const SourceType type{.name = "attaching",
                        .capabilities = {.pid = true},
                        .probe = [] { return Availability{true}; },
                        .create =
                            [&](Recorder& recorder) {
                              return std::make_unique<AttachingSource>(recorder, attached);
                            }};
  ForkServer server(options_for("attaching"), {}, {type});
  EXPECT_EQ(run(server, '-').first, 7);
  EXPECT_EQ(run(server, 'c').first, -SIGABRT);
  ASSERT_EQ(attached.size(), 2U);
  EXPECT_NE(attached[0], attached[1]);
}

TEST_F(Fuzzing, CommandRunsOnceWithNoFuzzer) {
  const Outcome outcome = workspace_.run("hwtrace afl -- sh -c 'echo hello; exit 3'");
  EXPECT_EQ(outcome.out, "hello\n");
  EXPECT_EQ(outcome.status, 3);
  EXPECT_THAT(outcome.err, testing::HasSubstr("afl-fuzz"));
  EXPECT_EQ(workspace_.run("hwtrace afl -- ./nothing").status, 127);
}

TEST_F(FullFuzzing, AflFindsACrashBehindEightComparisons) {
  build("eight_bytes", "-s");
  const Outcome outcome = workspace_.run(afl_settings + std::string(R"(
    mkdir seeds; printf aaaaaaaa >seeds/first
    afl-fuzz -D -s 1 -t 5000 -V 900 -i seeds -o out -- hwtrace afl -- ./eight_bytes @@ >&2
    head -qc 8 out/default/crashes/id*; grep stability out/default/fuzzer_stats | cut -d: -f2)"));
  EXPECT_EQ(outcome.out, "hwtrace! 100.00%\n") << outcome.err;
}

TEST_F(FullFuzzing, ShowmapReadsStandardInputAndSeesACrash) {
  build("eight_bytes", "");
  const Outcome outcome = workspace_.run(afl_settings + std::string(R"(
    for input in hw______ hw------ hwt_____ 'hwtrace!'; do
      printf $input | afl-showmap -q -t 20000 -o "$input" -- hwtrace afl -- ./eight_bytes; echo $?
    done
    cmp -s hw______ hw------ && echo same; cmp -s hw______ hwt_____ || echo differs)"));
  EXPECT_EQ(outcome.out, "0\n0\n0\n2\nsame\ndiffers\n") << outcome.err;
}

}  // namespace
}  // namespace hwtrace::test
