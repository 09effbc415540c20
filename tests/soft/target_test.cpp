#include <fmt/core.h>
#include <gmock/gmock.h>
#include <unistd.h>

#include <algorithm>
#include <map>

#include "soft/harness.h"
#include "soft/worker_script.h"

namespace hwtrace::test {
namespace {

using testing::HasSubstr;
using testing::Not;

class Target : public TracingTest {
 protected:
  Outcome with_worker(const std::string& script) const {
    build("worker");
    return workspace_.run(worker_functions + script);
  }

  void build_32_bit_program() const {
    workspace_.write("old.s", ".globl _start; _start: mov $1, %eax; mov $32, %ebx; int $0x80\n");
    workspace_.output_of("as --32 old.s -o old.o && ld -m elf_i386 old.o -o old");
  }
};

using FullTarget = Target;

TEST_F(Target, RunsOnAfterEachDetach) {
  const Outcome outcome = with_worker(R"(
    start ./worker
    for source in soft step soft; do
      if [ $source = step ]; then hwtrace record --source step --pid $target --duration 200ms
      else attach; ask; kill -INT $recorder; wait $recorder; fi
      hwtrace flow --strict --fields symbol | grep -c '^fib$' >/dev/null && echo decodes
      perf script -i hwtrace.data --itrace=e
      echo $(tracers) $(grep -c SYSV /proc/$target/maps)
    done
    ask; finish)");
  EXPECT_EQ(outcome.out, "alive\ndecodes\n0 0\ndecodes\n0 0\nalive\ndecodes\n0 0\nalive\ncorrect\n")
      << outcome.err;
}

TEST_F(Target, RunsOnWhenTheFileCannotGrow) {
  const Outcome outcome = with_worker(R"(
    start ./worker
    (ulimit -f 1000; hwtrace record --source soft --pid $target)
    hwtrace flow --fields symbol | grep -c '^fib$' >/dev/null && echo decodes
    echo $(tracers); ask; finish)");
  EXPECT_EQ(outcome.out, "decodes\n0\nalive\ncorrect\n") << outcome.err;
}

TEST_F(Target, KilledWhileAttached) {
  const Outcome outcome = with_worker(R"(
    start ./worker; attach; kill -KILL $target; wait $recorder
    hwtrace flow --fields symbol | grep -c '^fib$' >/dev/null && echo decodes)");
  EXPECT_EQ(outcome.out, "decodes\n");
  EXPECT_THAT(outcome.err, HasSubstr("signal 9"));
}

TEST_F(Target, StopsAndContinuesAsUntraced) {
  const Outcome outcome = with_worker(R"(
    start ./worker; attach
    stopped() { ! grep -h State /proc/$target/task/*/status | grep -qv -i stop; }
    kill -STOP $target; within_a_minute stopped; echo >&3
    read -t 0.3 -u 4 line || echo silent
    kill -CONT $target; read -t 60 -u 4 line; echo $line
    kill -STOP $target; within_a_minute stopped; kill -INT $recorder; wait $recorder
    within_a_minute "grep -q 'T (stopped)' /proc/$target/status" && echo still stopped
    kill -CONT $target; ask; finish)");
  EXPECT_EQ(outcome.out, "silent\nalive\nstill stopped\nalive\ncorrect\n") << outcome.err;
}

TEST_F(Target, BanOnWritableCodeIsNoObstacle) {
  const Outcome outcome = with_worker(R"(
    start ./worker mdwe; attach && ask; kill -INT $recorder; wait $recorder; finish)");
  EXPECT_EQ(outcome.out, "alive\ncorrect\n") << outcome.err;
}

TEST_F(Target, InAnotherIpcNamespace) {
  if (workspace_.run("unshare -Uri true").status != 0) GTEST_SKIP() << "no user namespaces";
  const Outcome outcome = with_worker(R"(
    start unshare -Uri ./worker; attach && ask; kill -INT $recorder; wait $recorder; finish)");
  EXPECT_EQ(outcome.out, "alive\ncorrect\n") << outcome.err;
  EXPECT_THAT(outcome.err, Not(HasSubstr("untraced")));
}

TEST_F(Target, SeccompIsRefusedBeforeAnyAttach) {
  const Outcome outcome = with_worker(R"(
    start ./worker seccomp; hwtrace record --source soft --pid $target; echo $?
    ls | grep hwtrace.data; ask; finish)");
  EXPECT_EQ(outcome.out, "125\nalive\ncorrect\n");
  EXPECT_THAT(outcome.err, HasSubstr("seccomp"));
}

TEST_F(Target, CommandThatTurnsOnSeccompRunsOnUntraced) {
  build("worker");
  const Outcome outcome = record("--source soft", "./worker seccomp </dev/null");
  EXPECT_EQ(outcome.out, "ready\ncorrect\n");
  EXPECT_THAT(outcome.err, HasSubstr("untraced: it restricts its own system calls with seccomp"));
}

TEST_F(Target, AlreadyTracedIsRefused) {
  const Outcome outcome = with_worker(R"(
    start ./worker; attach; hwtrace record --source soft --pid $target -o second.data; echo $?
    kill -INT $recorder; wait $recorder; finish)");
  EXPECT_EQ(outcome.out, "125\ncorrect\n");
  EXPECT_THAT(outcome.err, HasSubstr("already debugs or traces it"));
}

TEST_F(Target, ProgramOf32BitsIsRefusedOrLeftAlone) {
  build_32_bit_program();
  if (workspace_.run("./old").status != 32) GTEST_SKIP() << "the kernel runs no 32-bit programs";
  const Outcome direct = record("--source soft", "./old");
  EXPECT_EQ(direct.status, 125);
  EXPECT_THAT(direct.err, HasSubstr("32-bit"));
  EXPECT_EQ(record("--source soft", "/bin/sh -c './old; echo $?'").out, "32\n");
  EXPECT_THAT(workspace_.output_of("hwtrace info 2>&1"), HasSubstr("32-bit"));
}

TEST_F(Target, SetuidProgramIsRefusedOrKeepsItsPrivileges) {
  if (geteuid() != 0) GTEST_SKIP() << "only root can make a setuid program";
  workspace_.output_of("cp /usr/bin/id id && chown 1 id && chmod 4755 id");
  if (workspace_.run(unprivileged("./id -u")).out != "1\n") GTEST_SKIP() << "mounted nosuid";
  const Outcome direct = workspace_.run(unprivileged("./hwtrace record --source soft -- ./id -u"));
  EXPECT_EQ(direct.status, 125);
  EXPECT_THAT(direct.err, HasSubstr("is setuid"));
  const Outcome child =
      workspace_.run(unprivileged("./hwtrace record --source soft -- sh -c './id -u; id -u'"));
  EXPECT_EQ(child.out, "1\n65534\n");
  EXPECT_THAT(workspace_.output_of("hwtrace info --strict 2>&1"), HasSubstr("setuid"));
}

TEST_F(Target, RootTracesAnotherUser) {
  if (geteuid() != 0) GTEST_SKIP() << "needs root";
  const Outcome outcome = record("--source soft", "/usr/bin/" + unprivileged("/bin/sh -c 'id -u'"));
  EXPECT_EQ(outcome.out, "65534\n");
  EXPECT_THAT(outcome.err, Not(HasSubstr("untraced")));
}

TEST_F(Target, InterruptedSystemCalls) {
  build("interrupted_calls");
  record_unchanged("--source soft", "./interrupted_calls");
  record_unchanged("--source step", "./interrupted_calls");
}

TEST_F(Target, RestartableSequencesStayAtomic) {
  build("rseq");
  const Outcome outcome = record("--source soft", "./rseq");
  EXPECT_EQ(outcome.out, "0\n") << outcome.err;
  workspace_.output_of("hwtrace coverage --strict");
}

TEST_F(Target, CodeThatOneThreadChangesForOthersDecodes) {
  build("shared_jit");
  EXPECT_EQ(record("--source soft", "./shared_jit").out, "done\n");
  workspace_.output_of("hwtrace coverage --strict");
}

TEST_F(FullTarget, FullCodeCacheStartsAnew) {
  build("endless_code");
  EXPECT_EQ(record("--source soft", "./endless_code").out, "1000000\n");
  workspace_.output_of("hwtrace coverage --strict");
}

TEST_F(FullTarget, RecordersMemoryDoesNotGrowWithTheRun) {
  const auto peak_kilobytes = [&](int megabytes) {
    workspace_.output_of(fmt::format(
        "head -c {}M /dev/urandom | command time -o peak -f %M hwtrace record --source soft -- "
        "gzip -1 >/dev/null",
        megabytes));
    return std::stol(read_file(workspace_.path("peak")));
  };
  const long short_run = peak_kilobytes(6);
  EXPECT_LT(peak_kilobytes(60), short_run + 2048);
}

// The program's clock and the trace see the same stalls, and medians leave out the rest.
TEST_F(Target, DurationsAgreeWithTheProgramsClock) {
  build("durations");
  std::map<std::string, std::vector<double>> own;
  for (const std::string& line : lines_of(record("--source soft", "./durations").out)) {
    own[split(line, ' ').at(0)].push_back(std::stod(split(line, ' ').at(1)));
  }
  std::map<std::string, std::vector<double>> ratios;
  for (const std::string& line :
       lines_of(workspace_.output_of("hwtrace calls --format tsv --fields symbol,duration | "
                                     "grep -E '^(spin_on|sleep_5|first_call)'"))) {
    const auto fields = split(line, '\t');
    auto& list = ratios[fields.at(0)];
    list.push_back(std::stod(fields.at(1)) / own.at(fields.at(0)).at(list.size()));
  }
  for (const char* name : {"spin_on_clock", "spin_on_counter", "sleep_5_ms"}) {
    ASSERT_EQ(ratios[name].size(), 21U) << name;
    std::ranges::sort(ratios[name]);
    EXPECT_NEAR(ratios[name][10], 1, 0.1) << name;
  }
  EXPECT_LT(ratios["first_call"].at(0), 0.9) << "the time to translate it was counted";
}

}  // namespace
}  // namespace hwtrace::test
