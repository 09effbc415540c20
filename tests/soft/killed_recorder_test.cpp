#include <fmt/core.h>

#include "soft/harness.h"
#include "soft/worker_script.h"

namespace hwtrace::test {
namespace {

// `leftovers` prints nothing if the process $target is as it would be had it never been traced.
constexpr const char* killing_functions = R"(
  traced() { grep -q 'TracerPid:.[1-9]' /proc/$target/task/*/status 2>/dev/null; }
  guardian() { awk '/TracerPid/ { print $2 }' /proc/$target/status; }
  leftovers() {
    within_a_minute '! traced' || echo still traced
    grep -E 'SYSV|memfd' /proc/$target/maps
    ls -l /proc/$target/fd | grep memfd
    grep -h 'State:.[Tt]' /proc/$target/task/*/status 2>/dev/null
    awk -v key=$((0x68 << 24)) -v maker=$recorder '$1 >= key && $5 == maker' /proc/sysvipc/shm
  }
  pause_at_random() { sleep $(printf 0.%04d $((RANDOM % $1))); }
  RANDOM=6
)";

class KilledRecorder : public TracingTest {
 protected:
  Outcome run(const std::string& script) const {
    return workspace_.run(std::string(worker_functions) + killing_functions + script);
  }

  // Some of the moments fall while the recorder attaches and maps its memory.
  void kill_at_random_moments(const std::string& options, int times,
                              const std::string& wrapper = "") const {
    build("restless", "-no-pie");
    const Outcome outcome = run(fmt::format(R"(
      start {} ./restless
      for round in {{1..{}}}; do
        hwtrace record --pid $target {} 3>&- 2>>messages & recorder=$!
        until traced || ! kill -0 $recorder; do :; done
        pause_at_random $((round % 2 ? 60 : 600))
        kill -KILL $recorder; wait $recorder 2>/dev/null
        [ $? = 137 ] || cat messages
        leftovers
        answer=$(ask); [ "$answer" = alive ] || {{ echo "round $round: $answer"; break; }}
      done
      finish)",
                                            wrapper, times, options));
    EXPECT_EQ(outcome.out, "correct\n") << options << "\n" << outcome.err;
  }

  void kill_in_each_way_of_running(int times) const {
    for (const char* options : {"--source soft", "--source step", "--source soft --filter cold",
                                "--source soft --filter cold+0-cold+4"}) {
      kill_at_random_moments(options, times);
      workspace_.run("rm to from");
    }
  }
};

using FullKilledRecorder = KilledRecorder;

TEST_F(KilledRecorder, LeavesNothingAtAnyMoment) { kill_in_each_way_of_running(8); }
TEST_F(FullKilledRecorder, LeavesNothingAtAnyMoment) { kill_in_each_way_of_running(150); }

TEST_F(KilledRecorder, LeavesNoDescriptorInAContainer) {
  if (workspace_.run("unshare -Uri true").status != 0) GTEST_SKIP() << "no user namespaces";
  kill_at_random_moments("--source soft", 8, "unshare -Uri");
}

TEST_F(KilledRecorder, LeavesARecordingThatOpens) {
  build("worker");
  const Outcome outcome = run(R"(
    start ./worker; attach; ask; kill -KILL $recorder; wait $recorder; leftovers
    hwtrace flow --fields symbol | grep -c '^fib$' >/dev/null && echo decodes
    finish)");
  EXPECT_EQ(outcome.out, "alive\ndecodes\ncorrect\n") << outcome.err;
}

TEST_F(KilledRecorder, LeavesALaunchedCommandRunning) {
  build("worker");
  for (const char* options : {"--source soft", "--source step", "--source soft --start-at exit"}) {
    const Outcome outcome = run(fmt::format(R"(
      rm -f to from; start hwtrace record {} -- ./worker calm
      recorder=$target; target=$(pgrep -P $recorder -x worker)
      kill -KILL $recorder; wait $recorder; leftovers; ask; finish)",
                                            options));
    EXPECT_EQ(outcome.out, "alive\ncorrect\n") << options << "\n" << outcome.err;
  }
}

TEST_F(KilledRecorder, LeavesAStoppedTargetStopped) {
  build("worker");
  const Outcome outcome = run(R"(
    start ./worker; attach; kill -STOP $target
    within_a_minute '! grep -h State /proc/$target/task/*/status | grep -qv -i stop'
    kill -KILL $recorder; wait $recorder
    within_a_minute "grep -q 'T (stopped)' /proc/$target/status" && echo still stopped
    kill -CONT $target; ask; leftovers; finish)");
  EXPECT_EQ(outcome.out, "still stopped\nalive\ncorrect\n") << outcome.err;
}

TEST_F(KilledRecorder, KeepsRestartableSequencesAtomic) {
  build("rseq");
  const Outcome outcome = run(R"(
    for _ in 1 2 3; do
      rm -f hwtrace.data; hwtrace record --source soft -- ./rseq & recorder=$!
      within_a_minute '(( $(size) > 20000 ))'
      pause_at_random 500; kill -KILL $recorder
    done | cat)");
  EXPECT_EQ(outcome.out, "0\n0\n0\n") << outcome.err;
}

// Translated threads go back by themselves, and the next recorder takes up those that are blocked.
TEST_F(KilledRecorder, TargetOutlivesTheGuardianToo) {
  build("worker");
  const Outcome outcome = run(R"(
    start ./worker calm; attach; ask; sleep 0.1; kill -KILL $(guardian); wait $recorder; echo $?; ask
    attach; ask; kill -INT $recorder; wait $recorder; finish)");
  EXPECT_EQ(outcome.out, "alive\n125\nalive\nalive\ncorrect\n") << outcome.err;
}

}  // namespace
}  // namespace hwtrace::test
