#include <fmt/core.h>
#include <gmock/gmock.h>

#include <map>

#include "base/bytes.h"
#include "pt/unit.h"
#include "support/answers.h"

namespace hwtrace::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

// Writes raw traces of programs/machine.s.
class KernelStacks : public testing::Test {
 protected:
  static constexpr Address call_size = 5;

  KernelStacks() {
    const std::string build = "gcc -nostdlib -static " + test_file("analysis/programs/machine.s");
    workspace.output_of(
        build + " -o user -e app && " + build +
        " -o kernel -e entry -Wa,--defsym,KERNEL=1 -Wl,-Ttext-segment=0xffffffff81000000");
    for (const std::string& line : lines_of(workspace.output_of("nm user; nm kernel"))) {
      at[split(line, ' ')[2]] = std::stoull(line, nullptr, 16);
    }
  }

  Outcome run(const std::string& command) {
    unit.flush();
    workspace.write("trace.pt", trace_);
    return workspace.run("hwtrace " + command +
                         " trace.pt --elf user --elf kernel --tsc-hz 1000000000");
  }

  std::vector<std::string> stacks() { return lines_of(run("calls --fields stack").out); }
  void return_into(const std::string& function, Address calls = 1) {
    unit.indirect(at[function] + calls * call_size);
  }

  Workspace workspace;
  std::map<std::string, Address> at;
  pt::Unit unit{{.return_compression = false}, [this](Bytes bytes) { trace_ += as_text(bytes); }};

 private:
  std::string trace_;
};

TEST_F(KernelStacks, NestSystemCallsAndInterruptsAndSurviveContextSwitches) {
  unit.enable(at["app"]);
  unit.indirect(at["entry"]);
  unit.indirect(at["kernel_thread"]);  // a new thread's first switch returns to its entry
  return_into("schedule");             // back to the reader, though the same function returns
  return_into("sys_read");
  return_into("entry");
  unit.indirect(at["reader"] + 2);
  return_into("app");
  unit.interrupt(at["worker"] + 1, at["timer"]);
  return_into("timer");
  unit.indirect(at["worker"] + 1);
  return_into("app", 2);
  unit.disable_before(at["worker"] + 1);

  EXPECT_THAT(stacks(),
              ElementsAre("app", "app;reader", "app;reader;entry", "app;reader;entry;sys_read",
                          "app;reader;entry;sys_read;schedule",
                          "app;reader;entry;sys_read;schedule;switch_stacks", "kernel_thread",
                          "kernel_thread;schedule", "kernel_thread;schedule;switch_stacks",
                          "app;worker", "app;worker;timer", "app;worker;timer;tick", "app;worker"));
}

TEST_F(KernelStacks, AnInterruptBetweenACallAndItsTargetLosesNeither) {
  unit.enable(at["app"] + call_size);
  unit.interrupt(at["worker"], at["timer"]);
  return_into("timer");
  unit.indirect(at["worker"]);
  unit.disable_before(at["worker"] + 1);

  EXPECT_THAT(stacks(), ElementsAre("app", "app;timer", "app;timer;tick", "app;worker"));
}

TEST_F(KernelStacks, ARetpolineThatEndsInAReturnThunkIsNoFrame) {
  unit.enable(at["dispatch"]);
  for (int round = 0; round < 2; ++round) {
    unit.indirect(at["tick"]);
    return_into("dispatch");
  }
  unit.disable_before(at["dispatch"]);

  EXPECT_THAT(stacks(), ElementsAre("dispatch", "dispatch;tick", "dispatch;tick"));
}

TEST_F(KernelStacks, ProfileCountsVmExitsAndTheTimeOnEachSide) {
  unit.time(1000);
  unit.enable(at["run_guest"]);
  for (Ticks start = 1000; start < 4000; start += 1000) {
    unit.disable();
    unit.time(start + 700);
    unit.enable(at["vm_exit"]);
    return_into("vm_exit");
    unit.time(start + 1000);
  }
  unit.disable_before(at["run_guest"]);

  EXPECT_THAT(run("profile").out,
              testing::ContainsRegex("VM exits +in guest +in host.*\n +3 +2.10 us +600 ns"));
  EXPECT_THAT(stacks(),
              ElementsAre("run_guest", "run_guest;tick", "run_guest;tick", "run_guest;tick"));
}

TEST_F(KernelStacks, AGuestWithNoSidebandHasAStackOfItsOwn) {
  unit.enable(at["run_guest"]);
  unit.set_paging(0x1000, true);
  unit.far_transfer(at["app"] + call_size);
  unit.set_paging(0x2000, false);
  unit.interrupt(at["worker"] + 1, at["vm_exit"]);
  return_into("vm_exit");
  unit.disable_before(at["run_guest"]);

  EXPECT_THAT(stacks(), ElementsAre("run_guest", "app", "app;worker", "run_guest;tick"));
}

TEST_F(KernelStacks, AGapIsShownInPlaceAndNothingIsInventedAcrossIt) {
  unit.enable(at["app"]);
  unit.indirect(at["entry"]);
  unit.indirect(at["kernel_thread"]);
  unit.overflow(at["worker"] + 1);
  return_into("app", 2);
  unit.disable_before(at["worker"] + 1);

  const auto rows = stacks();
  EXPECT_THAT(std::vector(rows.end() - 4, rows.end()),
              ElementsAre("[after gap]", "[after gap];app", "[after gap];app;worker",
                          "[after gap];app;worker"));
  const Outcome tree = run("calls --strict");
  EXPECT_EQ(tree.status, 3);
  EXPECT_THAT(tree.out, HasSubstr("[gap: overflow]"));
  EXPECT_THAT(lines_of(tree.err),
              ElementsAre(testing::AllOf(HasSubstr("1 gap (overflow)"), HasSubstr("--filter"))));
  EXPECT_THAT(run("flow").out, HasSubstr("[gap] overflow"));
  EXPECT_THAT(run("profile --format folded").out, HasSubstr("[after gap];app;worker 2\n"));
  EXPECT_THAT(run("history").out, HasSubstr("Stack before the last gap"));
  // The only edge into the worker's middle would be one across the gap.
  EXPECT_THAT(lines_of(run("coverage --fields to").out),
              testing::Not(testing::Contains(fmt::format("{:x}", at["worker"] + 1))));
}

}  // namespace
}  // namespace hwtrace::test
