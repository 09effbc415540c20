// What is particular to the simple-pt, xen and hwt sources.

#include <fmt/core.h>
#include <gmock/gmock.h>
#include <sys/wait.h>

#include <csignal>

#include "base/bytes.h"
#include "capture/hwt/hwt_source.h"
#include "capture/hwt_kernel.h"
#include "capture/rig.h"
#include "capture/simple_pt_module.h"
#include "capture/xen/xen_source.h"
#include "capture/xen_host.h"
#include "recording/recording.h"

namespace hwtrace::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

template <typename Driver>
class DriverTest : public testing::Test {
 protected:
  DriverTest(const char* kind, std::size_t ring_size)
      : rig(kind, ring_size), driver(static_cast<Driver&>(*rig.unit)) {}

  Session start() { return Session(rig.options, {}, {rig.source}); }
  std::string refusal() {
    return error_of([this] { start(); });
  }
  void use_no_command() { rig.options.command.clear(); }

  // The owner is a child of ours, and is killed while it traces.
  void kill_owner_when(const std::function<bool()>& tracing) {
    const pid_t owner = fork();
    if (owner == 0) {
      error_of([this] { start().wait_for(std::chrono::minutes(1)); });
      _exit(1);
    }
    EXPECT_TRUE(eventually(tracing));
    kill(owner, SIGKILL);
    waitpid(owner, nullptr, 0);
  }

  Rig rig;
  Driver& driver;
};

struct SimplePt : DriverTest<SimplePtModule> {
  SimplePt() : DriverTest("simple-pt", 64 << 10) { use_no_command(); }

  void run_with(Arming arming) {
    rig.options.arming = arming;
    Session session = start();
    session.wait_for(std::chrono::minutes(1));
    session.finish();
  }
};

TEST_F(SimplePt, RefusesByNameWhatItCannotDo) {
  rig.options.cpus = {0};
  rig.options.ring_size = 1 << 20;
  EXPECT_THAT(refusal(), HasSubstr("the nearest valid size is 64K"));
  rig.options.ring_size = 0;
  rig.options.start_at = {"0x401000"};
  EXPECT_THAT(refusal(), HasSubstr("both in the kernel"));
  driver.offline_cpu = 0;
  EXPECT_THAT(refusal(), HasSubstr("CPU 0 is offline"));
  driver.offline_cpu = -1;
  driver.set("start", "1");
  EXPECT_THAT(refusal(), HasSubstr("already in use: simple-pt is tracing"));
  EXPECT_EQ(driver.parameter("start"), "1");
}

TEST_F(SimplePt, FindsKernelPlacesAndCopiesKernelSymbols) {
  driver.put("/proc/kallsyms",
             "ffffffff81000000 T _stext\nffffffff81000100 T schedule\nffffffff81000200 t "
             "tick\nffffffff81000300 T _etext");
  rig.options = {.source = "simple-pt",
                 .output = rig.options.output,
                 .cpus = {0},
                 .comm = "server",
                 .filters = {"schedule"},
                 .stop_at = {"tick"}};
  Session session = start();
  EXPECT_EQ(driver.parameter("addr0_start"), std::to_string(0xffffffff81000100));
  EXPECT_EQ(driver.parameter("addr0_end"), std::to_string(0xffffffff810001ff));
  EXPECT_EQ(driver.parameter("trace_stop"), std::to_string(0xffffffff81000200));
  EXPECT_EQ(driver.parameter("comm_filter") + driver.parameter("cr3_filter"), "server1");
  session.finish();
  EXPECT_TRUE(driver.is_released());
  EXPECT_EQ(rig.workspace.output_of("grep -ac 't tick' hwtrace.data"), "1\n");
}

TEST_F(SimplePt, ArmsCollectsAndDisarms) {
  const std::string events = "/sys/kernel/tracing/instances/hwtrace/";
  for (const char* file : {"events/pttp/mmap_cr3/enable", "events/pttp/process_cr3/enable"})
    driver.put(events + file, "0");
  rig.options.panic_psbs = 3;
  run_with(Arming::arm);
  EXPECT_EQ(driver.parameter("start") + driver.parameter("print_panic_psbs"), "13");
  rig.options.panic_psbs = 0;
  EXPECT_THAT(refusal(), HasSubstr("use --collect or --disarm"));

  driver.emit(trace_of(capture::KnownProgram(100), driver).at(0));
  driver.put(events + "trace",
             "   known-77  [000] d....  0.000001: mmap_cr3: cr3=1a2000, pgoff=0, addr=400000, "
             "len=1000, pid=77 fn=" +
                 rig.workspace.path("known").string());
  run_with(Arming::collect);
  EXPECT_EQ(driver.parameter("start"), "1");
  EXPECT_EQ(rig.workspace.output_of("hwtrace flow --strict --fields pid | uniq -c | xargs"),
            "655 77\n");

  run_with(Arming::disarm);
  EXPECT_TRUE(driver.is_released());
  EXPECT_THAT(refusal(), HasSubstr("nothing is armed"));
}

TEST_F(SimplePt, ParametersAreRestoredAfterTheOwnerIsKilled) {
  rig.options.cpus = {0};
  kill_owner_when([this] { return driver.parameter("start") == "1"; });
  EXPECT_TRUE(eventually([this] { return driver.is_released(); }));
}

struct Xen : DriverTest<XenHost> {
  Xen() : DriverTest("xen", 16 << 10) { use_no_command(); }
  XenState& xen = *driver.state;
};

TEST_F(Xen, TellsEachCauseOfRefusalApart) {
  xen.second_vcpu_error = ENOMEM;
  EXPECT_THAT(refusal(), HasSubstr("refuses to trace vCPU 1"));
  EXPECT_TRUE(driver.is_released());
  xen.vcpus[1].control = 1;
  EXPECT_THAT(refusal(), HasSubstr("already in use on vCPU 1"));
  rig.options.ring_size = 1 << 20;
  EXPECT_THAT(refusal(), HasSubstr("vmtrace_buf_kb; the nearest valid size is 16K"));
  xen.buffer_size = 0;
  EXPECT_THAT(refusal(), HasSubstr("has no trace buffer"));
  xen.domain_exists = false;
  EXPECT_THAT(refusal(), HasSubstr("there is no Xen domain 5"));
  xen.call_error = EOPNOTSUPP;
  EXPECT_THAT(refusal(), HasSubstr("built without CONFIG_VMTRACE"));
  xen.call_error = EACCES;
  EXPECT_THAT(refusal(), HasSubstr("different releases"));
  xen.cpu_can_trace = false;
  EXPECT_THAT(refusal(), HasSubstr("offers no vmtrace"));
  xen.open_error = ENOENT;
  EXPECT_THAT(refusal(), HasSubstr("not the control domain"));
  driver.folder.output_of("ln -sf " + (build_dir() / "tests/capture/liblate.so").string() +
                          " libxenctrl.so.4.18");
  EXPECT_THAT(refusal(), HasSubstr("lack xc_interface_open"));
  rig.source = capture::xen_source(rig.workspace.path());
  EXPECT_THAT(refusal(), HasSubstr("libxenctrl.so is not installed"));
}

TEST_F(Xen, EndsWhenTheDomainShutsDownOrVanishes) {
  for (const bool vanishes : {false, true}) {
    Session session = start();
    driver.emit(trace_of(capture::KnownProgram(100), driver).at(0));
    ASSERT_TRUE(eventually([&] { return session.status().trace_size != 0; }));
    (vanishes ? xen.domain_exists : xen.domain_shut_down) = !vanishes;
    ASSERT_TRUE(session.wait_for(std::chrono::minutes(1)));
    EXPECT_EQ(session.finish().losses != 0, vanishes);
    EXPECT_EQ(
        rig.workspace.output_of("hwtrace flow --elf known --fields machine,vcpu | uniq -c | xargs"),
        "655 5 0\n");
    xen.domain_shut_down = false;
  }
}

TEST_F(Xen, TracingIsTurnedOffAfterTheOwnerIsKilled) {
  kill_owner_when([this] {
    const std::lock_guard lock(xen);
    return xen.vcpus[1].on;
  });
  xen.unlock();  // the owner may have died in a call
  EXPECT_TRUE(eventually([this] { return !driver.is_tracing(); }));
}

struct Hwt : DriverTest<HwtKernel> {
  Hwt() : DriverTest("hwt", 16 << 10) { rig.options.command = command.words(); }

  void emit_and_wait(Session& session, int index, std::size_t size, std::uint8_t byte) {
    const std::uint64_t before = session.status().trace_size;
    driver.emit(index, std::vector<std::uint8_t>(size, byte));
    driver.exit();
    EXPECT_TRUE(eventually([&] { return session.status().trace_size == before + size; }));
  }

  recording::Recording finish(Session& session) {
    command.end();
    session.finish();
    return recording::open(rig.options.output);
  }

  Workspace folder;
  WaitingCommand command{folder};
};

TEST_F(Hwt, ExplainsEachRefusal) {
  for (const auto& [error, words] :
       {std::pair(EPERM, "even for root"), std::pair(EEXIST, "already in use"),
        std::pair(ENODEV, "kldload pt"), std::pair(ENOMEM, "smaller --buffer")}) {
    driver.alloc_error = error;
    EXPECT_THAT(refusal(), HasSubstr(words));
  }
  driver.alloc_error = 0;
  driver.address_ranges = 0;
  rig.options.filters = {"0x1000-0x2000"};
  EXPECT_THAT(refusal(), HasSubstr("the trace unit has 0"));
  EXPECT_THAT(driver.violations(), IsEmpty());
}

TEST_F(Hwt, FollowsNewThreadsAndPositionsThatCountLaps) {
  driver.counts_laps = true;
  Session session = start();
  const int thread = driver.create_thread();
  ASSERT_TRUE(eventually([&] { return session.status().buffer_count == 2; }));
  emit_and_wait(session, 0, 100, 0x80);
  for (std::uint8_t lap = 1; lap <= 6; ++lap) emit_and_wait(session, thread, 7000, 0x80 + 2 * lap);
  const recording::Recording file = finish(session);
  ASSERT_EQ(file.streams.size(), 2U);
  EXPECT_EQ(file.streams[1].bytes.size(), 42000U);
  EXPECT_THAT(file.streams[1].losses, IsEmpty());
}

TEST_F(Hwt, TellsARestartFromAWrap) {
  Session session = start();
  emit_and_wait(session, 0, 9000, 0x82);
  driver.restart_ring(0);
  emit_and_wait(session, 0, 200, 0x84);
  driver.restart_ring(0);
  emit_and_wait(session, 0, 800, 0x86);
  const recording::Recording file = finish(session);
  EXPECT_EQ(file.streams.at(0).bytes.size(), 10000U);
  EXPECT_THAT(file.streams.at(0).losses, ElementsAre(9000, 9200));
}

TEST_F(Hwt, PlacesAProgramItsLoaderAndALibraryByTheirFiles) {
  Session session = start();
  driver.report_image(2, build_dir() / "tests/capture/requests", 0x10000000, 0x20000000);
  driver.report_image(0, build_dir() / "tests/capture/liblate.so", 0x30000000);
  emit_and_wait(session, 0, 8, 0);
  finish(session);
  const std::string maps =
      rig.workspace.output_of("perf script -i hwtrace.data --no-itrace --show-mmap-events | cat");
  EXPECT_THAT(maps,
              testing::ContainsRegex("\\[0x1000.000[^\n]*/requests\n[^\n]*\\[0x2000.000[^\n]*/"
                                     "ld-linux[^\n]*\n[^\n]*\\[0x30000000[^\n]*/liblate.so"));
}

TEST_F(Hwt, RecordsCoreSightFromTheOneSharedBuffer) {
  HwtKernel arm("coresight");
  Session session(rig.options, {}, {capture::hwt_source(arm)});
  EXPECT_EQ(load<std::uint32_t>(&arm.config.at(40)), 0x600201U);  // EL0 only
  arm.create_thread();
  arm.emit(std::vector<std::uint8_t>(4096, 0x10));
  const recording::Recording file = finish(session);
  ASSERT_EQ(file.streams.size(), 1U);
  EXPECT_EQ(file.streams[0].protocol, recording::Protocol::coresight);
  EXPECT_EQ(file.streams[0].bytes.size(), 4096U);
  EXPECT_EQ(file.streams[0].coresight.units->at(1).trace_id, 2);
  EXPECT_THAT(arm.violations(), IsEmpty());
}

}  // namespace
}  // namespace hwtrace::test
