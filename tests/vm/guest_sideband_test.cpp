#include <fmt/core.h>
#include <gmock/gmock.h>

#include <random>

#include "base/bytes.h"
#include "capture/guest/agent_protocol.h"
#include "capture/guest/kvm_host.h"
#include "capture/qemu/thread_namer.h"
#include "hwtrace/error.h"
#include "vm/firmware.h"

namespace hwtrace::test {
namespace {

using namespace capture::guest;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

using ByteVector = std::vector<std::uint8_t>;

ByteVector stream_of(const std::vector<Frame>& frames) {
  ByteVector stream;
  for (const Frame& frame : frames)
    std::ranges::copy(encode_frame(frame), std::back_inserter(stream));
  return stream;
}

const std::vector<Frame> sample_frames = {
    Hello{5},
    sideband::Record{6, {10, 11}, sideband::Fork{1, 2}, 1},
    sideband::Record{7, {10, 11}, sideband::Name{"sh", true}, 0},
    FilePart{"/bin/sh", 3, 0, {1, 2, 3}},
    sideband::Record{8, {10, 11}, sideband::Mapping{0x1000, 0x2000, 0x3000, "/bin/sh", {9, 9}}},
    sideband::Record{9, {10, 11}, sideband::Switch{true, true, 12, 13}, 0},
    sideband::Record{9, {}, sideband::Note{sideband::NoteKind::kallsyms, 0, "ffff T f\n"}},
    Watermark{10}};

TEST(AgentStream, GivesTheSameFramesHoweverItIsCut) {
  const ByteVector stream = stream_of(sample_frames);
  FrameReader reader;
  reader.append(text_bytes("the end of an earlier run"));
  std::vector<Frame> frames;
  for (const std::uint8_t byte : stream) {
    reader.append({&byte, 1});
    while (auto frame = reader.next()) frames.push_back(*frame);
  }
  ASSERT_EQ(frames.size(), sample_frames.size());
  EXPECT_EQ(stream_of(frames), stream);
  const auto& mapping = std::get<sideband::Mapping>(std::get<sideband::Record>(frames[4]).what);
  EXPECT_EQ(mapping.file_offset, 0x3000U);
  EXPECT_EQ(mapping.path, "/bin/sh");
}

TEST(AgentStream, RefusesWhatAGuestMayNotSayAndGoesOnAtTheNextHello) {
  const std::vector<Frame> refused = {
      sideband::Record{.what = sideband::Note{sideband::NoteKind::exit_status}},
      sideband::Record{.what = sideband::Name{std::string(5000, 'x')}},
      FilePart{"/big", max_guest_file_size + 1}, FilePart{"/overrun", 1, 0, {1, 2}}};
  for (const Frame& frame : refused) {
    FrameReader reader;
    reader.append(stream_of({Hello{1}, frame, Watermark{2}, Hello{3}}));
    reader.next();
    EXPECT_THROW(reader.next(), Error);
    EXPECT_EQ(std::get<Hello>(reader.next().value_or(Watermark{})).time, 3U);
  }
}

TEST(AgentStream, TheAgentsOwnFileIsNoHello) {
  for (const char* program : {"hwtrace-agent", "hwtrace"}) {
    EXPECT_EQ(FrameReader::last_hello(text_bytes(read_file(build_dir() / program))), 0U);
  }
}

TEST(AgentStream, DamageLeavesTheTraceDecodable) {
  const Workspace workspace;
  const Firmware guest(workspace);
  std::mt19937 random(1);
  std::string streams;
  for (int round = 0; round < 500; ++round) {
    ByteVector stream = stream_of(sample_frames);
    stream[32 + random() % (stream.size() - 32)] = random();
    streams += as_text(stream);
  }
  workspace.write("damaged", streams);
  const Outcome outcome = workspace.run(fmt::format(
      "hwtrace record --source qemu --agent stream -- sh -c 'cp damaged stream; exec \"$@\"' - {}",
      Firmware::command()));
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.err, HasSubstr("from the guest's agent"));
  EXPECT_EQ(workspace.output_of("hwtrace flow --strict --fields ip | grep -c '^fffffff0$'"), "1\n");
}

class ThreadNaming : public testing::Test {
 protected:
  void agent_reports(Ticks time, std::int32_t next) {
    namer.agent_switch({.time = time, .cpu = 0}, {true, false, next, next});
  }

  std::vector<std::string> switches;
  capture::qemu::ThreadNamer namer{
      2, 1000, [this](const sideband::Record& record) {
        const auto* change = std::get_if<sideband::Switch>(&record.what);
        if (change != nullptr && !change->out) {
          switches.push_back(fmt::format("{} at {}", record.task.tid, record.time));
        }
      }};
};

TEST_F(ThreadNaming, TakesTimesFromThePluginAndIdsFromTheAgent) {
  namer.plugin_switch(0, 0, {1});
  namer.plugin_switch(0, 100, {2});
  namer.plugin_switch(0, 200, {3});
  namer.plugin_switch(0, 300, {4});
  namer.plugin_switch(0, 400, {3});
  namer.release(400);
  EXPECT_THAT(switches, ElementsAre());
  agent_reports(190, 42);
  agent_reports(301, 43);
  namer.agent_watermark(350);
  namer.release(400);
  EXPECT_THAT(switches, ElementsAre("5000002 at 100", "42 at 200", "43 at 300"));
  // The agent has gone silent, as in a panic.
  namer.release(1400);
  EXPECT_EQ(switches.back(), "42 at 400");
}

// A /proc and a /sys in which process 50 has vCPUs with the ids 0 and 2.
class KvmHost : public testing::Test {
 protected:
  void SetUp() override {
    workspace.output_of(
        "mkdir -p proc/50/{fd,task/{50,51,52}} && cd proc/50/fd && ln -s /dev/null 0 && "
        "ln -s anon_inode:kvm-vcpu:0 10 && ln -s anon_inode:kvm-vcpu:2 11 && "
        "ln -s anon_inode:kvm-vcpu-stats:0 12");
  }

  std::vector<std::int32_t> threads() {
    std::vector<std::int32_t> tids;
    for (const VcpuThread& vcpu : find_vcpus(50, paths)) tids.push_back(vcpu.tid);
    return tids;
  }

  Workspace workspace;
  HostPaths paths{workspace.path("proc"), workspace.path("sys")};
};

TEST_F(KvmHost, DebugfsGivesThreadsAndClocks) {
  workspace.write("sys/kernel/debug/kvm/49-4/vcpu0/tsc-offset", "1\n");
  workspace.write("sys/kernel/debug/kvm/51-9/vcpu0/pid", "52\n");
  workspace.write("sys/kernel/debug/kvm/51-9/vcpu0/tsc-offset", "-1000\n");
  workspace.write("sys/kernel/debug/kvm/51-9/vcpu0/tsc-scaling-ratio", "140737488355328\n");
  workspace.write("sys/kernel/debug/kvm/51-9/vcpu0/tsc-scaling-ratio-frac-bits", "48\n");
  workspace.write("sys/kernel/debug/kvm/51-9/vcpu2/pid", "51\n");
  EXPECT_THAT(threads(), ElementsAre(52, 51));
  const auto vcpus = find_vcpus(50, paths);
  EXPECT_EQ(vcpus[0].clock.value_or(GuestClock{}).to_host(500), 3000U);
  EXPECT_EQ(vcpus[1].vcpu, 1);
  EXPECT_FALSE(vcpus[1].clock);
}

TEST_F(KvmHost, NamesAndSystemCallsStandInForDebugfs) {
  workspace.write("proc/50/task/51/comm", "CPU 0/KVM\n");
  EXPECT_THAT([&] { threads(); }, ThrowsMessage<Error>(HasSubstr("debug-threads=on")));
  workspace.write("proc/50/task/52/syscall", "16 0xb 0xae80 0x0 0x0 0x0 0x0 0x7ffc 0x7f00\n");
  EXPECT_THAT(threads(), ElementsAre(51, 52));
}

TEST_F(KvmHost, AProcessWithoutAGuestIsRefused) {
  EXPECT_THAT([&] { find_vcpus(60, paths); }, ThrowsMessage<Error>(HasSubstr("no KVM guest")));
}

TEST_F(KvmHost, TheModeIsSystemUnlessTheModuleSaysOtherwise) {
  EXPECT_EQ(kvm_mode(paths), pt::KvmMode::system);
  workspace.write("sys/module/kvm_intel/parameters/pt_mode", "1\n");
  EXPECT_EQ(kvm_mode(paths), pt::KvmMode::host_guest);
}

}  // namespace
}  // namespace hwtrace::test
