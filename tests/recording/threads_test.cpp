// Who ran, and with what code: recordings built through the software unit, with perf as a witness.

#include <fmt/core.h>
#include <gmock/gmock.h>

#include "recording/stage.h"

namespace hwtrace::test {
namespace {

using sideband::Task;
using testing::HasSubstr;

void expect_truth(const Stage& stage, const std::string& file = "t.data") {
  ASSERT_NE(stage.truth, "");
  EXPECT_EQ(stage.decoded(file), stage.truth);
  EXPECT_EQ(stage.decoded(file + " --no-memo --threads 1"), stage.truth);
  EXPECT_EQ(stage.decoded_by_perf("-i " + file), stage.truth);
}

// The directory form, which is where perf looks for copies of kernels.
std::string into_folder(const Stage& stage) {
  stage.output_of("mv t.data d/data");
  return "d";
}

TEST(Threads, ForkCopiesMappingsAndExecReplacesThem) {
  Stage stage;
  const Task parent{10, 10}, thread{10, 11}, child{20, 20};
  stage.exec(parent, "first", narrow);
  stage.run(10, parent, {narrow, narrow});
  stage.add(thread, sideband::Fork{10, 10});
  stage.add(child, sideband::Fork{10, 11});
  stage.run(20, child, {narrow});
  stage.exec(child, "second", wide);
  stage.run(20, child, {wide});
  stage.run(11, thread, {narrow});
  stage.finish();
  expect_truth(stage);
  EXPECT_EQ(stage.output_of("hwtrace flow t.data --tid 20 --fields comm,symbol | uniq"),
            "first\tfirst\nsecond\tsecond\n");
}

TEST(Threads, AParentsLaterMappingDoesNotReachItsChild) {
  Stage stage;
  stage.exec({10, 10}, "first", narrow);
  stage.add({20, 20}, sideband::Fork{10, 10});
  stage.add({10, 10}, stage.link("second", wide));
  stage.run(10, {10, 10}, {wide});
  stage.run(20, {20, 20}, {narrow});
  stage.finish();
  expect_truth(stage);
}

TEST(Threads, ManyVersionsOfCodeAtOneAddressStayCheap) {
  Stage stage;
  constexpr int versions = 20'000;
  for (int version = 0; version < versions; ++version) {
    const Routine& routine = version % 2 == 0 ? narrow : wide;
    stage.add({10, 10}, sideband::Code{routine.start, routine.bytes(), "//anon"});
    stage.run(10, {10, 10}, {routine});
  }
  stage.finish();
  EXPECT_TRUE(
      stage.output_of("ulimit -t 10; hwtrace flow t.data --fields machine,vcpu,pid,tid,time,ip") ==
      stage.truth);
}

class PerCpu : public testing::TestWithParam<bool> {};

TEST_P(PerCpu, ThreadsMoveBetweenCpusAndComeOutInTimeOrder) {
  Stage stage({.per_cpu = true, .cpu_wide_switches = GetParam()});
  const std::vector<std::pair<Task, Routine>> tasks = {{{10, 10}, narrow}, {{20, 20}, wide}};
  stage.exec(tasks[0].first, "first", narrow);
  stage.exec(tasks[1].first, "second", wide);
  for (int round = 0; round < 200; ++round) {
    for (const int cpu : {0, 1}) {
      const auto& [task, routine] = tasks[(round / 3 + cpu) % 2];
      stage.switch_to(task, cpu);
      stage.run(cpu, task, {routine, routine});
    }
  }
  stage.finish();
  expect_truth(stage);
}

INSTANTIATE_TEST_SUITE_P(Switches, PerCpu, testing::Bool());

TEST(Kernel, ATextPokeChangesTheFlowFromItsTimeOn) {
  Stage stage({.per_cpu = true, .kernel = true});
  const Task task{10, 10};
  const Routine before{.start = kernel_start, .nops = 4, .width = 2};
  const Routine after{.start = kernel_start,
                      .path = {kernel_start, kernel_start + 2, kernel_start + 8}};
  stage.add_at_start(
      {}, stage.copy_kernel("d/kcore_dir", before.bytes(), "ffffffff81000000 T patched\n"));
  stage.exec(task, "first", narrow);
  stage.switch_to(task, 0);
  stage.run(0, task, {narrow, before});
  stage.add(task, sideband::TextPoke{kernel_start + 2, {0x66, 0x90}, {0xeb, 0x04}});
  stage.run(0, task, {narrow, after});
  stage.finish();
  expect_truth(stage, into_folder(stage));
  EXPECT_EQ(stage.output_of("hwtrace flow d --fields symbol | sort -u"), "first\npatched\n");

  // perf copies the kernel when it stops, so the copy can already hold the patch.
  ByteString patched = before.bytes();
  patched[2] = 0xeb;
  patched[3] = 0x04;
  stage.copy_kernel("d/kcore_dir", patched, "");
  EXPECT_EQ(stage.decoded("d"), stage.truth);
}

TEST(Kernel, VmlinuxIsMovedByKaslrAndYieldsToLiveText) {
  constexpr Address slide = 0x1e00000;
  Stage stage({.kernel = true});
  const Routine linked{.start = kernel_start - slide, .nops = 3};
  const Routine moved{.start = kernel_start, .nops = 3};
  const Routine live{.start = kernel_start, .nops = 1, .width = 3};
  sideband::Mapping text = stage.copy_kernel("live", live.bytes(), "");
  text.build_id = stage.link("vmlinux", linked).build_id;
  stage.link("other", {.start = kernel_start, .nops = 2});
  stage.add_at_start({}, text);
  stage.run(10, {10, 10}, {moved});
  stage.finish();
  EXPECT_EQ(stage.decoded("t.data --elf vmlinux"), stage.truth);
  EXPECT_EQ(
      stage.output_of("hwtrace flow t.data --elf vmlinux --elf live/kcore --fields ip,symbol"),
      "ffffffff81000000\tvmlinux\nffffffff81000003\tvmlinux\n");
  EXPECT_THAT(stage.run("hwtrace flow t.data --elf other").err, HasSubstr("other has build id"));
  EXPECT_THAT(stage.run("hwtrace flow t.data").err, HasSubstr("--elf VMLINUX"));
}

TEST(Kernel, ModulesAndBpfProgramsAreNamedAndAnUnloadedOneIsAGap) {
  Stage stage({.kernel = true});
  const Task task{10, 10};
  const Routine in_module{.start = kernel_start + 0x2000}, in_bpf{.start = kernel_start + 0x3000};
  ByteString text(0x4000);
  for (const Routine& routine : {in_module, in_bpf}) {
    std::ranges::copy(routine.bytes(), &text[routine.start - kernel_start]);
  }
  stage.add_at_start({},
                     stage.copy_kernel("d/kcore_dir", text, "ffffffff81002000 t probe\t[disk]\n"));
  stage.add_at_start({}, sideband::Mapping{in_module.start, 0x1000, 0, "[disk]", {}, true});
  stage.add(task, sideband::KernelSymbol{in_bpf.start, 16, "bpf_prog_old"});
  stage.run(10, task, {in_bpf});
  stage.add(task, sideband::KernelSymbol{in_bpf.start, 16, "bpf_prog_old", 1, true});
  stage.add(task, sideband::KernelSymbol{in_bpf.start, 16, "bpf_prog_new"});
  stage.run(10, task, {in_module, in_bpf});
  stage.finish();
  const Outcome flow =
      stage.run("hwtrace flow " + into_folder(stage) + " --fields module,symbol | uniq");
  EXPECT_EQ(flow.out, "[disk]\tprobe\n[bpf]\tbpf_prog_new\n");
  EXPECT_THAT(flow.err, HasSubstr("ffffffff81003000: the kernel dropped this code"));
}

TEST(Kernel, HostAndGuestCodeCanTravelInTheRecording) {
  Stage stage({.per_cpu = true, .guests = true, .kernel = true});
  const Task vcpu{100, 101}, guest{7, 7, 100, 0};
  const Routine host_text{.start = kernel_start, .nops = 4},
      guest_text{.start = kernel_start, .nops = 2, .width = 2};
  stage.add_at_start(vcpu, sideband::VirtualCpu{100, 0});
  for (const auto& [task, text, name] :
       {std::tuple{vcpu, host_text, "vmx_run"}, {guest, guest_text, "guest_idle"}}) {
    stage.add_at_start(task, sideband::Code{kernel_start, text.bytes(), "[kernel]", true});
    stage.add_at_start(task, sideband::Note{sideband::NoteKind::kallsyms, 0,
                                            fmt::format("{:x} T {}\n", kernel_start, name)});
  }
  stage.add(guest, sideband::Code{program_start, wide.bytes(), "//anon"});
  for (const int cpu : {0, 1}) {
    stage.switch_to(vcpu, cpu);
    stage.run(cpu, vcpu, {host_text});
    stage.switch_to(guest, cpu);
    stage.run(cpu, guest, {wide, guest_text});
    stage.switch_to({0, 0}, cpu);
  }
  stage.finish();
  EXPECT_EQ(stage.decoded(), stage.truth);
  EXPECT_EQ(stage.output_of("hwtrace flow t.data --fields symbol | grep -v unknown | sort -u"),
            "guest_idle\nvmx_run\n");
}

// Two VMs with two vCPUs each. In each, two processes have different code at one address.
struct TwoGuests : Stage {
  TwoGuests() : Stage({.per_cpu = true, .guests = true, .kernel = true}) {
    add_at_start({},
                 copy_kernel("d/kcore_dir", host_kernel.bytes(), "ffffffff81000000 T vmx_run\n"));
    for (const int machine : {100, 200}) {
      for (const int vcpu : {0, 1}) {
        add_at_start({machine, machine + 1 + vcpu}, sideband::Name{"vmm"});
        add_at_start({machine, machine + 1 + vcpu}, sideband::VirtualCpu{machine, vcpu});
      }
      const std::string symbols = fmt::format("ffffffff81000000 T kernel{}\n", machine);
      add_at_start({-1, 0, machine, 0}, copy_kernel(fmt::format("d/kcore_dir__{}", machine),
                                                    kernel_of(machine).bytes(), symbols, machine));
      for (const int pid : {7, 8}) {
        exec({pid, pid, machine, 0}, fmt::format("p{}_{}", machine, pid), program_of(machine, pid));
      }
    }
  }

  static Routine kernel_of(int machine) {
    return {.start = kernel_start, .nops = 2, .width = machine == 100 ? 2U : 3U};
  }
  static Routine program_of(int machine, int pid) {
    return {.nops = machine / 100U, .width = pid - 5U};
  }

  void play() {
    for (int turn = 0; turn < 96; ++turn) {
      const int cpu = turn % 3;
      const Task guest{7 + turn / 8 % 2, 7 + turn / 8 % 2, turn / 2 % 2 == 0 ? 100 : 200, turn % 2};
      const Task host{guest.machine, guest.machine + 1 + guest.vcpu};
      switch_to(host, cpu);
      run(cpu, host, {host_kernel});
      switch_to(guest, cpu);
      run(cpu, guest, {program_of(guest.machine, guest.pid), kernel_of(guest.machine)});
      switch_to({0, 0}, cpu);
    }
    finish();
  }

  const Routine host_kernel{.start = kernel_start, .nops = 5};
};

TEST(Guests, EachStretchGoesToItsMachineVcpuAndThread) {
  TwoGuests stage;
  stage.play();
  expect_truth(stage, into_folder(stage));
  EXPECT_EQ(stage.output_of("hwtrace flow d --machine 200 --vcpu 1 --pid 8 --fields "
                            "machine,vcpu,tid,symbol | sort -u"),
            "200\t1\t8\tkernel200\n200\t1\t8\tp200_8\n");
  EXPECT_EQ(stage.output_of("hwtrace flow d --machine 0 --fields symbol | sort -u"), "vmx_run\n");
  EXPECT_EQ(stage.output_of("hwtrace coverage d --machine 100 --pid 7 --format edges --fields "
                            "module | grep -c p100_7"),
            "1\n");
  EXPECT_THAT(stage.output_of("hwtrace info d --format json"),
              HasSubstr(R"({"type":"guest","machine":200,"vcpus":2})"));
}

TEST(Guests, TscOffsetAndScalingAreUndone) {
  TwoGuests stage;
  stage.guest_clock = [](const Task& task, Ticks host) {
    return task.machine == 100 ? host - 900'000'000'000 : host * 2 + 70'000'000'000;
  };
  stage.play();
  EXPECT_EQ(stage.decoded(into_folder(stage) +
                          " --guest-tsc 100,-900000000000 --guest-tsc 200,70000000000,2"),
            stage.truth);
  // Unknown offsets cost the guests' own time stamps, and nothing else.
  stage.write("truth", stage.truth);
  EXPECT_EQ(stage.decoded("d | cut -f1-4,6"), stage.output_of("cut -f1-4,6 truth"));
}

TEST(Guests, WithoutSidebandTheKernelStillDecodes) {
  Stage stage({.per_cpu = true, .guests = true, .kernel = true});
  const Routine kernel{.start = kernel_start, .nops = 3};
  stage.copy_kernel("root/100/proc", kernel.bytes(), "ffffffff81000000 T guest_idle\n");
  stage.add_at_start({100, 103}, sideband::Name{"CPU 2/KVM"});
  stage.switch_to({100, 103}, 0);
  stage.run(0, {-1, -1, 100, 2}, {kernel});
  stage.finish();
  EXPECT_EQ(stage.decoded("t.data --guest-root root"), stage.truth);
  EXPECT_EQ(stage.output_of("hwtrace flow t.data --elf root/100/proc/kcore --guest-kallsyms "
                            "root/100/proc/kallsyms --fields symbol | uniq"),
            "guest_idle\n");
  EXPECT_THAT(stage.run("hwtrace flow t.data").err, HasSubstr("--elf VMLINUX"));
}

TEST(Guests, SidebandCanComeFromTheGuestsOwnFile) {
  constexpr Ticks offset = 5'000'000'000;
  Stage host({.per_cpu = true, .guests = true, .kernel = true}), guest({.per_cpu = true});
  host.add_at_start({100, 101}, sideband::Name{"CPU 0/KVM"});
  guest.now = offset;
  guest.exec({7, 7}, "first", narrow);
  guest.exec({8, 8}, "second", wide);
  host.switch_to({100, 101}, 0);
  for (const int pid : {7, 8, 7}) {
    guest.now = host.now + offset;
    guest.switch_to({pid, pid}, 0);
    host.now = guest.now - offset;
    host.run(0, {pid, pid, 100, 0}, {pid == 7 ? narrow : wide});
  }
  guest.finish();
  host.finish();
  EXPECT_EQ(host.decoded(fmt::format("t.data --guest-data {},100,{}", guest.path("t.data").string(),
                                     offset)),
            host.truth);
}

TEST(Guests, HostAndGuestTracesJoinOnOneTimeLine) {
  constexpr Ticks offset = 5'000'000'000;
  Stage host({.per_cpu = true}), guest({.per_cpu = true});
  host.exec({100, 100}, "vmm", narrow);
  guest.now = offset;
  guest.exec({7, 7}, "inner", wide);
  host.switch_to({100, 100}, 3);
  guest.switch_to({7, 7}, 1);
  for (int turn = 0; turn < 50; ++turn) {
    host.run(3, {100, 100}, {narrow});
    guest.now = (host.now += 1000) * 2 + offset - 1000;
    guest.run(1, {7, 7}, {wide});
    for (const Address ip : wide.addresses())
      host.truth += fmt::format("100\t1\t7\t7\t{}\t{:x}\n", host.now, ip);
  }
  guest.finish();
  host.finish();
  EXPECT_EQ(host.decoded(fmt::format("t.data --guest-data {},100,{},2",
                                     guest.path("t.data").string(), offset)),
            host.truth);
}

}  // namespace
}  // namespace hwtrace::test
