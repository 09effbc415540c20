#include "capture/perf/perf_source.h"

#include <fmt/core.h>
#include <gmock/gmock.h>
#include <sys/wait.h>

#include <set>

#include "capture/perf/sideband_watch.h"
#include "capture/perf_kernel.h"
#include "capture/rig.h"
#include "capture/target.h"
#include "recording/etm_packets.h"
#include "recording/recording.h"

namespace hwtrace::test {
namespace {

using testing::HasSubstr;

class PerfSource : public testing::Test {
 protected:
  std::string refusal() {
    return error_of([this] { Session(options, {}, {capture::perf_source(kernel)}); });
  }
  Session start() { return Session(options, {}, {capture::perf_source(kernel)}); }
  void use_program() { options.command = {program, "1", "-1"}; }

  Workspace workspace;
  WaitingCommand command{workspace};
  std::string program = build_dir() / "tests/capture/requests";
  RecordOptions options{
      .source = "perf", .output = workspace.path("hwtrace.data"), .command = command.words()};
  PerfKernel kernel;
};

TEST_F(PerfSource, ExplainsEachRefusalWithItsFix) {
  kernel.privileged = false;
  options.kernel = true;
  EXPECT_THAT(refusal(), HasSubstr("sysctl kernel.perf_event_paranoid=1"));
  options.cpus = {0};
  EXPECT_THAT(refusal(), HasSubstr("sysctl kernel.perf_event_paranoid=0"));
  kernel.set_paranoia(3);
  EXPECT_THAT(refusal(), HasSubstr("sysctl kernel.perf_event_paranoid=2"));
  kernel.privileged = true;
  kernel.lockable_bytes = 64 << 10;
  EXPECT_THAT(refusal(), HasSubstr("ulimit -l"));
  kernel.lockable_bytes = 1 << 30;
  kernel.trusts_tsc = false;
  EXPECT_THAT(refusal(), HasSubstr("tsc=reliable"));
  kernel.has_sink = false;
  EXPECT_THAT(refusal(), HasSubstr("sink"));
  kernel.unit_is_busy = true;
  EXPECT_THAT(refusal(), HasSubstr("already in use"));
  EXPECT_TRUE(kernel.is_released());
  EXPECT_FALSE(std::filesystem::exists(options.output));
}

TEST_F(PerfSource, TakesTheLargestBufferThatMayBeLocked) {
  kernel.lockable_bytes = 600 << 10;
  const Session session = start();
  EXPECT_EQ(kernel.trace_event().page().aux_size, 512U << 10);
  command.end();
}

TEST_F(PerfSource, ChecksPeriodsAgainstTheCpu) {
  options.mtc_period = 4;
  EXPECT_THAT(refusal(),
              HasSubstr("--mtc-period 4: this CPU's trace unit has only these: 0 3 6 9"));
  options.mtc_period = 6;
  options.ring_size = 16 << 10;
  const Session session = start();
  EXPECT_EQ(kernel.rtit_ctl(), 0x1002601U | 6 << 14);  // a PSB each 4K, a quarter of the ring
  command.end();
}

TEST_F(PerfSource, GoesOnAfterAFullRing) {
  options.buffer_size = 4096;
  Session session = start();
  kernel.run(1, program, {});
  kernel.emit(std::vector<std::uint8_t>(5000, 0xfe));
  ASSERT_TRUE(eventually([&] {
    const std::lock_guard lock(kernel.mutex);
    return kernel.trace_event().enabled;
  }));
  kernel.emit(std::vector<std::uint8_t>(104, 0x80));
  command.end();
  EXPECT_EQ(session.finish().losses, 1U);
  const recording::Recording file = recording::open(options.output);
  EXPECT_THAT(file.streams.at(0).losses, testing::ElementsAre(4096));
  EXPECT_EQ(file.streams.at(0).bytes.size(), 4096U + 104);
}

TEST_F(PerfSource, TellsOfLostSideband) {
  std::atomic<bool> told = false;
  const Session session(
      options,
      {.on_message =
           [&](const std::string& line) { told = told || line.contains("dropped sideband"); }},
      {capture::perf_source(kernel)});
  kernel.run(1, program, {});
  kernel.report_sideband(PERF_RECORD_COMM, 0, std::string(300 << 10, 'x'));
  kernel.report_sideband(PERF_RECORD_COMM, 0, "12345678name");
  EXPECT_TRUE(eventually([&] { return told.load(); }));
  command.end();
}

TEST_F(PerfSource, FiltersByFileAndOffsetInAProgramAndInALibraryLoadedLater) {
  use_program();
  const std::string library = build_dir() / "tests/capture/liblate.so";
  options.filters = {"late_function@" + library};
  options.stop_in = {"slow_path"};
  start().wait_for(std::chrono::minutes(1));
  const auto in_file = [&](const std::string& file, const char* name) {
    const auto place = split(workspace.output_of(fmt::format(
                                 "objdump -dF --disassemble={1} {0} | sed -n 's/.*<{1}> (File "
                                 "Offset: \\(.*\\)):/\\1/p' | tr '\\n' ' '; "
                                 "printf %#x 0x$(nm -S {0} | awk '$4 == \"{1}\" {{ print $2 }}')",
                                 file, name)),
                             ' ');
    return fmt::format("{}/{}@{}", place.at(0), place.at(1), file);
  };
  EXPECT_EQ(kernel.trace_event().filter,
            fmt::format("filter {},stop {}", in_file(library, "late_function"),
                        in_file(program, "slow_path")));
  options.filters = {"main", "late_function@" + library};
  EXPECT_THAT(refusal(), HasSubstr("need 3 address ranges, and the trace unit has 2"));
  options.filters = {"late_function"};
  EXPECT_THAT(refusal(), HasSubstr("give its path after the @"));
}

TEST_F(PerfSource, PlacesTriggersInAPieAndItsLibraries) {
  use_program();
  options.start_at = {"main"};
  options.stop_at = {"usleep@libc"};
  Session session = start();
  ASSERT_TRUE(session.wait_for(std::chrono::minutes(1)));
  EXPECT_EQ(session.finish().exit_status, 0);
  EXPECT_EQ(kernel.trace_event().aux_action(), 1U);
  const auto breakpoints = kernel.breakpoints();
  ASSERT_EQ(breakpoints.size(), 2U);
  const Address main =
      std::stoull(workspace.output_of("nm " + program + " | grep ' main$'"), nullptr, 16);
  EXPECT_EQ((breakpoints[0]->attr.bp_addr - main) % 4096, 0U);
  EXPECT_EQ(breakpoints[0]->aux_action(), 4U);
  EXPECT_EQ(breakpoints[1]->aux_action(), 2U);
  kernel.can_pause = false;
  EXPECT_THAT(refusal(), HasSubstr("Linux 6.13"));
}

TEST_F(PerfSource, TakesASnapshotAtEachHitOfItsBreakpoint) {
  options.snapshot_at = {"open@libc"};
  Session session = start();
  const capture::KnownProgram known(100);
  for (std::uint64_t hits = 1; hits <= 2; ++hits) {
    kernel.emit(trace_of(known, kernel).at(0));
    kernel.hit(*kernel.breakpoints().at(0));
    ASSERT_TRUE(eventually([&] { return session.status().snapshots == hits; }));
  }
  command.end();
  session.finish();
  EXPECT_EQ(recording::open(options.output).streams.at(0).losses.size(), 1U);
}

TEST_F(PerfSource, PlacesATriggerInALibraryLoadedLater) {
  const std::string library = build_dir() / "tests/capture/liblate.so";
  options.command = {build_dir() / "tests/capture/replayer", "/dev/null", library, "0"};
  options.start_at = {"late_function@" + library};
  Session session = start();
  ASSERT_TRUE(session.wait_for(std::chrono::minutes(1)));
  EXPECT_EQ(session.finish().exit_status, 0);
  const Address function =
      std::stoull(workspace.output_of("nm " + library + " | grep late_function"), nullptr, 16);
  const PerfKernel::Event& breakpoint = *kernel.breakpoints().at(0);
  EXPECT_TRUE(breakpoint.enabled);
  EXPECT_EQ((breakpoint.attr.bp_addr - function) % 4096, 0U);
}

TEST_F(PerfSource, TakesASnapshotOnlyWhenASlowCallReturns) {
  options.snapshot_at = {"open@libc"};
  options.slower_than = 1000;
  Session session = start();
  const auto breakpoints = kernel.breakpoints();
  const auto call = [&](Address from, Nanoseconds start, Nanoseconds end) {
    kernel.emit(trace_of(capture::KnownProgram(100), kernel).at(0));
    kernel.hit(*breakpoints.at(0), start, 0x7000, from);
    return eventually([&] {
      const std::lock_guard lock(kernel.mutex);
      const auto watch = std::ranges::find(breakpoints, from,
                                           [](const auto* event) { return event->attr.bp_addr; });
      if (watch != breakpoints.end()) kernel.hit(**watch, end, 0x7008);
      return watch != breakpoints.end();
    });
  };
  // There are more callers than breakpoints.
  for (Address caller = 1; caller <= 5; ++caller) {
    ASSERT_TRUE(call(caller << 12, 5000 * caller, 5000 * caller + 1000));
  }
  ASSERT_TRUE(call(6 << 12, 40000, 40001));
  EXPECT_EQ(session.status().snapshots, 0U);
  ASSERT_TRUE(call(1 << 12, 50000, 51001));
  command.end();
  EXPECT_EQ(session.finish().snapshots, 1U);
}

TEST_F(PerfSource, TracesAThreadWhileItHasTheName) {
  options.comm = "cat";
  Session session = start();
  const std::int32_t pid = session.status().command_pid.value_or(0);
  EXPECT_THAT(kernel.traced_threads(), testing::ElementsAre(pid));
  kernel.report_sideband(PERF_RECORD_COMM, 0, packed(pid, pid) + "other");
  EXPECT_TRUE(eventually([&] { return kernel.traced_threads().empty(); }));
  kernel.report_sideband(PERF_RECORD_COMM, 0, packed(pid, pid) + "cat");
  EXPECT_TRUE(eventually([&] { return kernel.traced_threads().contains(pid); }));
  command.end();
}

TEST_F(PerfSource, CoreSightRecordingDecodesToTheFlow) {
  const std::string file = workspace.write("code.bin", etm::code + std::string(4096, '\0'));
  const std::string run = etm::framed(0x10, etm::start_of_trace + etm::one_run(7));
  constexpr int runs = 200;  // which go round the buffer
  options.buffer_size = 4096;
  PerfKernel arm("cs_etm");
  Session session(options, {}, {capture::perf_source(arm)});
  arm.run(7, file, {etm::main_start});
  std::string expected;
  for (int done = 0; done < runs; ++done) {
    arm.emit(text_bytes(run));
    expected += etm::rows_of_run("0\t7\tknown\t");
    ASSERT_TRUE(eventually([&] { return session.status().trace_size + 2048 > done * run.size(); }));
  }
  command.end();
  session.finish();
  EXPECT_EQ(workspace.output_of("hwtrace flow --strict --fields cpu,tid,comm,ip"), expected);
}

TEST_F(PerfSource, RecordsCoreSightWithItsUnitsRegisters) {
  PerfKernel arm("cs_etm");
  options.buffer_size = 4096;
  Session session(options, {}, {capture::perf_source(arm)});
  EXPECT_EQ(arm.rtit_ctl(), 1U << 28 | 1U << 14);
  arm.run(1, program, {});
  for (std::uint64_t size = 1024; size <= 8192; size += 1024) {
    arm.emit(std::vector<std::uint8_t>(1024, size / 1024));
    ASSERT_TRUE(eventually([&] { return session.status().trace_size == size; }));
  }
  command.end();
  session.finish();
  const recording::Recording file = recording::open(options.output);
  const recording::Stream& stream = file.streams.at(0);
  EXPECT_EQ(stream.bytes.size(), 8192U);
  EXPECT_EQ(stream.bytes.contiguous_at(8191)[0], 8);
  EXPECT_EQ(stream.coresight.bursts.size(), 8U);
  EXPECT_EQ(stream.coresight.units->at(0).config, 1U << 11 | 1U << 6);
  EXPECT_EQ(stream.coresight.units->at(0).id[1], 0x4100f433U);
}

TEST(PerfSideband, ComesFromThisMachinesKernel) {
  capture::Launch launch({"sh", "-c", "sleep 0.01; true"});
  std::optional<capture::perf::SidebandWatch> watch;
  const capture::perf::Scope scope{parse_cpu_list("all"), {launch.pid()}, true};
  const std::string refusal = error_of([&] {
    watch.emplace(capture::host_system(), scope, capture::perf::SidebandWatch::Subject::tasks);
  });
  if (!watch) GTEST_SKIP() << refusal;
  launch.release();
  waitpid(launch.pid(), nullptr, 0);
  std::set<std::string> seen;
  watch->drain([&](const sideband::Record& record, bool) {
    const char* who = record.task.pid == launch.pid() ? "shell " : "child ";
    if (const auto* name = std::get_if<sideband::Name>(&record.what))
      seen.insert(who + name->comm + (name->exec ? " exec" : ""));
    if (const auto* map = std::get_if<sideband::Mapping>(&record.what))
      seen.insert(who + map->path.substr(map->path.rfind('/') + 1));
    if (const auto* fork = std::get_if<sideband::Fork>(&record.what))
      seen.insert(fork->parent_pid == launch.pid() ? "fork" : "");
    if (const auto* change = std::get_if<sideband::Switch>(&record.what))
      seen.insert(change->out ? "out" : "in");
    if (std::holds_alternative<sideband::Exit>(record.what)) seen.insert(std::string(who) + "exit");
  });
  EXPECT_THAT(seen, testing::IsSupersetOf({"shell sh exec", "shell libc.so.6", "shell [vdso]",
                                           "fork", "child sleep exec", "child sleep", "out", "in",
                                           "child exit", "shell exit"}));
}

}  // namespace
}  // namespace hwtrace::test
