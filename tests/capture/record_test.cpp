#include <fmt/core.h>
#include <gmock/gmock.h>
#include <unistd.h>

#include "support/workspace.h"

namespace hwtrace::test {
namespace {

using testing::HasSubstr;

class RecordCommand : public testing::Test {
 protected:
  RecordCommand() {
    std::filesystem::copy(build_dir() / "tests/capture/requests", workspace.path());
  }

  void expect_failure(const std::string& arguments, int status, const char* words) {
    const Outcome outcome = workspace.run("hwtrace record " + arguments);
    EXPECT_EQ(outcome.status, status) << arguments;
    EXPECT_THAT(outcome.err, HasSubstr(words)) << arguments;
  }

  // Python starts `record` in a session of its own, with no signal ignored, and runs `script`.
  Outcome drive(const std::string& arguments, const std::string& script) {
    workspace.write("drive.py", fmt::format(R"(
import os, signal, subprocess, time
signal.signal(signal.SIGINT, signal.default_int_handler)
recorder = subprocess.Popen("exec hwtrace record " + {}, shell=True, stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                            start_new_session=True, text=True)
recorder.stdout.readline()
{}
print(recorder.stdout.read(), recorder.wait(), end="")
)",
                                            "r'''" + arguments + " '''", script));
    return workspace.run("timeout 100 python3 drive.py");
  }

  Workspace workspace;
};

TEST_F(RecordCommand, PassesOnStreamsAndStatusAndKeepsTheLastRecording) {
  const Outcome first = workspace.run("echo in | hwtrace record -- sh -c 'cat; exit 7'");
  EXPECT_EQ(first.status, 7);
  EXPECT_EQ(first.out, "in\n");
  EXPECT_THAT(first.err,
              testing::AllOf(HasSubstr("recording with the "), HasSubstr("next: hwtrace calls")));
  const std::string earlier = read_file(workspace.path("hwtrace.data"));
  expect_failure("-- ./requests 1 -1 crash", 128 + 11, "store_through_null");
  EXPECT_TRUE(read_file(workspace.path("hwtrace.data.old")) == earlier);
}

TEST_F(RecordCommand, TheShortestProgramIsRecordedEveryTimeAlsoWithARing) {
  workspace.write("empty.c", "int main(void) { return 0; }");
  EXPECT_EQ(workspace.output_of(R"(gcc -static empty.c -o empty
    for ring in '' '--ring 64K'; do
      for run in $(seq 50); do hwtrace record $ring -- ./empty && hwtrace calls --fields symbol; done
    done | grep -cx main)"),
            "100\n");
}

TEST_F(RecordCommand, DemandingHardwareThatIsAbsentGivesTheReasonAndAnotherWay) {
  if (workspace.run("ls /sys/bus/event_source/devices | grep -E 'intel_pt|cs_etm'").status == 0) {
    GTEST_SKIP() << "this machine has trace hardware";
  }
  expect_failure("--source perf -- true", 125, "no Intel PT or CoreSight");
  expect_failure("--source perf -- true", 125, "hwtrace doctor");
}

TEST_F(RecordCommand, RefusesWithTheCauseAndWritesNothing) {
  workspace.write("text", "words");
  expect_failure("-- no-such-command", 127, "no such command in PATH");
  expect_failure("-- requests", 127, "write ./requests");
  expect_failure("-- ./text", 126, "Permission denied");
  expect_failure("", 125, "nothing to record");
  expect_failure("--pid 1 -- true", 125, "one target");
  expect_failure("--pid 4194304", 125, "there is no process");
  expect_failure("--ring 5000 -- true", 125, "the nearest are 4K and 8K");
  expect_failure("--ring 8G -- true", 125, "the nearest is 4G");
  expect_failure("--slower-than 1ms -- true", 125, "needs --snapshot-at");
  expect_failure("--source soft --kernel -- true", 125, "does not support --kernel");
  expect_failure("--source magic -- true", 125, "the sources are auto, perf");
  expect_failure("--cpus 3-1", 125, "not a list of CPUs");
  expect_failure("--filter 0x1000 -- true", 125, "a RANGE is");
  expect_failure("--filter always_inlined -- ./requests 1 1", 125, "inlined every call");
  expect_failure("--start-at typo@requests -- ./requests 1 1", 125, "no such function");
  expect_failure("-o missing/out -- true", 125, "cannot create missing/out");
  expect_failure("-o requests -- ./requests", 125, "names the program itself");
  expect_failure("-o . -- true", 125, "not a regular file");
  EXPECT_EQ(workspace.output_of("ls"), "requests\ntext\n");
  expect_failure("--filter typo -- ./requests 1 -1", 125, "--filter typo: unknown name");
}

TEST_F(RecordCommand, SignalReachesTheCommandOnceWhetherSentToItsGroupOrToTheRecorder) {
  const std::string counts =
      "-- bash -c 'trap \"echo got\" INT; echo $$ >pid; echo ready; until read; do :; done; exit "
      "4'";
  // Bash puts off a trap whose signal comes just before it blocks.
  const std::string await_read =
      "while not open(f'/proc/{int(open(\"pid\").read())}/syscall').read().startswith('0 0x0 '): "
      "time.sleep(0.01)\n";
  for (const char* send : {"os.killpg", "os.kill"}) {
    const Outcome outcome =
        drive(counts,
              await_read +
                  fmt::format("{}(recorder.pid, signal.SIGINT)\nprint(recorder.stdout.readline(), "
                              "end='')\ntime.sleep(0.3)\nrecorder.stdin.write('\\n'); "
                              "recorder.stdin.flush()",
                              send));
    EXPECT_EQ(outcome.out, "got\n 4") << send << outcome.err;
  }
}

TEST_F(RecordCommand, FlightRecorderWritesOnEachRequestAndJoinsWhatOverlaps) {
  const Outcome outcome = drive("--ring 16M -- sh -c 'echo ready; read a; echo again; read b'", R"(
for reply in range(2):
    size = os.path.getsize("hwtrace.data")
    recorder.send_signal(signal.SIGUSR2)
    while os.path.getsize("hwtrace.data") < size + 100: time.sleep(0.02)
    recorder.stdin.write("\n"); recorder.stdin.flush()
    recorder.stdout.readline())");
  EXPECT_THAT(outcome.err, HasSubstr("with 3 snapshots"));
  EXPECT_EQ(workspace.output_of(
                "hwtrace flow --strict --fields ip >ours && "
                "perf script -i hwtrace.data --itrace=i1ie -F ip | tr -d ' ' | cmp - ours"),
            "");
}

TEST_F(RecordCommand, SlowerThanKeepsOnlyTheSlowCall) {
  const std::string record =
      "hwtrace record --ring 16K --snapshot-at handle --slower-than 1400ms -- ./requests 1000 ";
  EXPECT_THAT(workspace.run(record + "600").err, HasSubstr("with 1 snapshot"));
  const std::string calls =
      workspace.output_of("hwtrace calls --fields symbol | grep '_path\\|finish' | uniq");
  EXPECT_EQ(calls, "quick_path\nslow_path\n");
  EXPECT_THAT(workspace.run(record + "-1").err, HasSubstr("no call was slow enough"));
}

TEST_F(RecordCommand, StopsBeforeTheDiskIsFull) {
  if (workspace.run("unshare -rm mount -t tmpfs none /mnt").status != 0)
    GTEST_SKIP() << "cannot mount a small disk";
  const Outcome outcome = workspace.run(R"(mkdir disk && unshare -rm sh -c '
    mount -t tmpfs -o size=4M none disk && hwtrace record -o disk/big -- ./requests 200000 -1 &&
    hwtrace coverage disk/big >/dev/null && stat -f -c %a disk')");
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.err, HasSubstr("tracing has stopped: the disk is nearly full"));
  EXPECT_GT(std::stoi(outcome.out), 64);
}

TEST_F(RecordCommand, ShowsSizeAndRateOnlyOnATerminal) {
  workspace.write("busy", "hwtrace record -- sh -c 'for i in 1 2 3 4 5 6 7 8; do sleep 0.2; done'");
  const auto progress = testing::ContainsRegex("hwtrace: [0-9.]+ [kM]?B, [0-9.]+ [kM]?B/s");
  EXPECT_THAT(workspace.output_of("script -qec 'sh busy' /dev/null </dev/null"), progress);
  EXPECT_THAT(workspace.run("sh busy").err, testing::Not(progress));
}

TEST_F(RecordCommand, UserCannotTraceAnotherUsersOrASetuidProcess) {
  if (geteuid() != 0) GTEST_SKIP() << "it takes root to be two users";
  const Outcome outcome = workspace.run(R"(
    chmod 777 . && cp $(which hwtrace) .
    sleep 60 & other=$!
    setpriv --ruid 65534 sleep 60 & raised=$!
    until grep -q 'Uid:.65534' /proc/$raised/status; do sleep 0.01; done
    for pid in $other $raised; do
      setpriv --reuid 65534 --regid 65534 --clear-groups ./hwtrace record --pid $pid; echo $?
    done
    kill $other $raised)");
  EXPECT_EQ(outcome.out, "125\n125\n");
  EXPECT_THAT(outcome.err, testing::AllOf(HasSubstr("belongs to another user (uid 0)"),
                                          HasSubstr("it is setuid (uid 0)")));
}

TEST_F(RecordCommand, NoProcessOrDescriptorOutlivesAKilledRecorder) {
  const Outcome outcome = workspace.run(R"(
    sleep 60 & target=$!
    cp $(which hwtrace) recorder
    ./recorder record --pid $target & owner=$!
    until grep -q 'TracerPid:.[1-9]' /proc/$target/status && [ -s hwtrace.data ]; do sleep 0.02; done
    kill -KILL $owner
    left() { ls -l /proc/[0-9]*/exe 2>/dev/null | grep -c "$PWD/recorder"; }
    for try in $(seq 600); do [ $(left) = 0 ] && break; sleep 0.05; done
    left; grep -h 'TracerPid' /proc/$target/status; grep -c '^State:.[tT]' /proc/$target/status
    kill $target)");
  EXPECT_EQ(outcome.out, "0\nTracerPid:\t0\n0\n");
}

TEST_F(RecordCommand, DoctorExplainsEachSourceAndProvesTheUsableOnes) {
  const std::string report = workspace.output_of("hwtrace doctor --selftest");
  for (const char* name : {"perf ", "simple-pt ", "xen ", "hwt ", "qemu "})
    EXPECT_THAT(report, HasSubstr(name));
  EXPECT_THAT(report, testing::ContainsRegex(
                          "soft +usable[^\n]*\n[^\n]*\n +selftest: +all 13005 instructions"));
}

}  // namespace
}  // namespace hwtrace::test
