#include <fmt/core.h>
#include <gmock/gmock.h>

#include "vm/firmware.h"

namespace hwtrace::test {
namespace {

using testing::HasSubstr;

Flow decode(const Workspace& workspace, const std::string& options) {
  Flow flow;
  for (const std::string& line :
       lines_of(workspace.output_of("hwtrace flow --fields ip " + options))) {
    flow.push_back(std::stoull(line, nullptr, 16));
  }
  return flow;
}

class BareMetalGuest : public testing::Test {
 protected:
  void record(const std::string& options) {
    workspace.output_of(
        fmt::format("hwtrace record --source qemu {} -- {}", options, Firmware::command()));
  }

  Flow decoded(const std::string& options = "--strict") { return decode(workspace, options); }

  Flow flow_without_timer(const std::string& record_options) {
    record(record_options);
    Flow flow = decoded();
    guest.remove_timer(flow);
    return flow;
  }

  Flow expected_between(const char* first, const char* end) {
    const Flow all = guest.expected();
    return {std::ranges::find(all, guest[first]), std::ranges::find(all, guest[end])};
  }

  std::string range(const char* first, const char* end) {
    return fmt::format("{:#x}-{:#x}", guest[first], guest[end]);
  }

  Workspace workspace;
  Firmware guest{workspace};
};

class BareMetalGuestWith : public BareMetalGuest,
                           public testing::WithParamInterface<const char*> {};

TEST_P(BareMetalGuestWith, DecodesToExactlyItsFlow) {
  record(GetParam());
  Flow flow = decoded();
  EXPECT_EQ(decoded("--strict --no-memo"), flow);
  EXPECT_GE(guest.timer_interrupts(), 3U);
  EXPECT_EQ(guest.remove_timer(flow), guest.timer_interrupts());
  EXPECT_EQ(flow, guest.expected());
}

INSTANTIATE_TEST_SUITE_P(Options, BareMetalGuestWith,
                         testing::Values("", "--timing none", "--timing cycles",
                                         "--no-return-compression --psb-period 0", "--mtc-period 9",
                                         "--ring 1M"));

TEST_F(BareMetalGuest, DecodesAlikeWhenQemuRunsOneInstructionAtATimeOrCountsThem) {
  for (const char* option : {"-singlestep", "-icount shift=0,sleep=off"}) {
    workspace.output_of(
        fmt::format("hwtrace record --source qemu -- {} {}", Firmware::command(), option));
    Flow flow = decoded();
    guest.remove_timer(flow);
    EXPECT_EQ(flow, guest.expected()) << option;
  }
}

TEST_F(BareMetalGuest, UserAndKernelSplitTheFlow) {
  Flow user = {guest["user"]};
  std::ranges::copy(guest.run("leaf", "timer"), std::back_inserter(user));
  user.push_back(guest["user_rest"]);
  EXPECT_EQ(flow_without_timer("--user"), user);

  Flow kernel = guest.expected();
  const auto first = std::ranges::find(kernel, guest["user"]);
  kernel.erase(first, first + user.size());
  EXPECT_EQ(flow_without_timer("--kernel"), kernel);
}

TEST_F(BareMetalGuest, AFilterCanBeginInsideABlock) {
  Flow expected = guest.expected();
  std::erase_if(expected,
                [&](Address ip) { return ip < guest["spin_odd"] || ip >= guest["faulting"]; });
  EXPECT_EQ(flow_without_timer("--filter " + range("spin_odd", "faulting")), expected);
  EXPECT_EQ(flow_without_timer("--filter " + range("faulting", "other_space")),
            guest.run("faulting", "other_space"));
}

TEST_F(BareMetalGuest, TriggersStartAndStopIt) {
  EXPECT_EQ(flow_without_timer(fmt::format("--start-at {:#x} --stop-at {:#x}", guest["spin_end"],
                                           guest["rewrite"])),
            expected_between("spin_end", "rewrite"));
  Flow before = expected_between("real", "long_mode");
  before.insert(before.begin(), 0xfffffff0);
  EXPECT_EQ(flow_without_timer("--stop-in " + range("long_mode", "spin")), before);
}

TEST_F(BareMetalGuest, Cr3SelectsOneAddressSpace) {
  const Flow around = expected_between("other_space", "rewrite");
  const auto second_write = std::ranges::find(around, guest["first_space_again"]) + 1;
  EXPECT_EQ(flow_without_timer("--cr3 4000"), Flow(around.begin() + 2, second_write + 1));
}

TEST_F(BareMetalGuest, ASnapshotEndsAtItsPlace) {
  record(fmt::format("--ring 4K --snapshot-at {:#x}", guest["rewrite"]));
  Flow flow = decoded("");
  guest.remove_timer(flow);
  const Flow before = expected_between("spin_end", "rewrite");
  ASSERT_GT(flow.size(), before.size());
  EXPECT_LT(flow.size(), guest.expected().size() / 2);
  EXPECT_EQ(Flow(flow.end() - before.size(), flow.end()), before);
}

TEST_F(BareMetalGuest, BelongsToQemusProcess) {
  workspace.output_of(
      fmt::format("hwtrace record --source qemu -- {} -pidfile pid -S -monitor stdio "
                  "< <(until [ -s pid ]; do sleep 0.01; done; cp pid kept; echo c)",
                  Firmware::command().substr(Firmware::command().find("qemu-"))));
  EXPECT_EQ(workspace.output_of("hwtrace flow --fields machine,vcpu | uniq"),
            lines_of(read_file(workspace.path("kept")))[0] + "\t0\n");
}

TEST_F(BareMetalGuest, RunsOnWhenTracingStops) {
  record("--duration 1us");
  EXPECT_GE(guest.timer_interrupts(), 3U);
}

TEST(QemuSource, CountsTheRoundsOfAnIdleLoopThatHasNoConditionalBranch) {
  const Workspace workspace;
  const std::string counts = workspace.output_of(fmt::format(
      "nasm -f bin {} -o modes.bin && hwtrace record --source qemu -- {} && "
      "od -An -tu1 ticks | xargs && hwtrace flow --strict --fields asm | awk '/^inc bx/ {{ ++n }} "
      "END {{ print n + 0 }}'",
      shell_quoted((source_dir() / "tests/vm/programs/idle.asm").string()), Firmware::command()));
  EXPECT_EQ(lines_of(counts).at(0), lines_of(counts).at(1));
}

// Release 0.1.0 made it from programs/modes.asm, which must therefore not change.
TEST(QemuSource, AStoredRecordingStillDecodes) {
  const Workspace workspace;
  const Firmware guest(workspace);
  Flow flow = decode(workspace,
                     "--strict " + shell_quoted((source_dir() / "tests/vm/modes.data").string()));
  EXPECT_GE(guest.remove_timer(flow), 3U);
  EXPECT_EQ(flow, guest.expected());
}

TEST(QemuSource, PassesDoctorsSelftest) {
  const std::string report = Workspace().run("hwtrace doctor --selftest").out;
  EXPECT_THAT(report, HasSubstr("all 3003 instructions of a known firmware are exact"));
  EXPECT_THAT(report, testing::ContainsRegex("\nkvm +(not usable .*fix:|usable .*selftest:)"));
}

TEST(QemuSource, RefusesByName) {
  const Workspace workspace;
  workspace.write("qemu-system-x86_64", "#!/bin/sh\necho 'QEMU emulator version 9.1.0 (x)'\n");
  const std::pair<const char*, const char*> cases[] = {
      {"qemu-system-x86_64 -enable-kvm", "KVM"},
      {"qemu-system-x86_64 --accel kvm", "KVM"},
      {"qemu-system-x86_64 -M q35,accel=kvm:tcg", "KVM"},
      {"qemu-system-i386", "cannot trace qemu-system-i386"},
      {"./qemu-system-x86_64", "QEMU 9.1.0 is not supported"},
      {"true", "QEMU's own command line"}};
  for (const auto& [command, cause] : cases) {
    const Outcome outcome = workspace.run(
        fmt::format("chmod +x qemu-*; hwtrace record --source qemu -- {} -nic none", command));
    EXPECT_EQ(outcome.status, 125) << command;
    EXPECT_THAT(outcome.err, HasSubstr(cause));
    EXPECT_FALSE(std::filesystem::exists(workspace.path("hwtrace.data")));
  }
}

}  // namespace
}  // namespace hwtrace::test
