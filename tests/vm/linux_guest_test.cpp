// Debian's kernel under the qemu source. Each test is one boot.

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <map>
#include <set>
#include <sstream>

#include "base/bytes.h"
#include "pt/encoder.h"
#include "support/guest.h"
#include "support/perfetto.h"

namespace hwtrace::test {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;

// QEMU's default CPU is an AMD one, which can run KVM.
constexpr const char* nested_cpu = "-cpu qemu64,+svm,+npt";

class FullLinuxGuest : public testing::Test {
 protected:
  void record(std::string_view options, std::string_view script, std::string_view qemu_options,
              std::string_view kernel_arguments = "") {
    const std::string boot = guest_command(
        workspace, fmt::format("PATH=$PATH:{}\n{}", programs, script), kernel_arguments);
    workspace.output_of(fmt::format("hwtrace record --source qemu {} -- timeout 600 {} {}", options,
                                    boot, qemu_options));
  }

  // The number after `label` in what the guest printed.
  std::string printed(const std::string& label) {
    return lines_of(workspace.output_of(fmt::format("sed -n 's/^{} //p' .guest/out", label))).at(0);
  }

  std::size_t count_ending_in(const std::vector<std::string>& stacks, const std::string& pattern) {
    return std::ranges::count_if(stacks, [&](const std::string& stack) {
      return testing::Value(stack, ContainsRegex(pattern + "$"));
    });
  }

  std::vector<std::string> stacks_of(const std::string& pid) {
    return lines_of(workspace.output_of(fmt::format(
        "hwtrace calls --strict --pid {} --fields stack | grep -E 'alpha|beta|lost'", pid)));
  }

  void expect_perf_to_agree(const std::string& name) {
    const std::string pid = printed(name);
    EXPECT_THAT(workspace.output_of("perf script -i hwtrace.data --no-itrace --show-task-events"),
                HasSubstr(fmt::format("COMM exec: {0}:{1}/{1}", name, pid)));
    // By vCPU and time: whether it comes on or goes off.
    using Moment = std::pair<int, Nanoseconds>;
    std::map<Moment, std::string> switches;
    std::istringstream by_perf(workspace.output_of(fmt::format(
        "perf script -i hwtrace.data --no-itrace --show-switch-events --ns -F tid,cpu,time | "
        "tr -d '[].:' | awk '$1 == {} {{ print $2, $3, $5 }}'",
        pid)));
    for (Moment at; by_perf >> at.first >> at.second;) by_perf >> switches[at];
    ASSERT_GE(switches.size(), 10U);

    std::set<Moment> stints;
    std::istringstream by_us(
        workspace.output_of("hwtrace flow --fields vcpu,time --tid " + pid + " | uniq"));
    for (Moment at; by_us >> at.first >> at.second;) {
      const auto next = switches.upper_bound(at);
      ASSERT_TRUE(next != switches.begin() && std::prev(next)->second == "IN") << at.second;
      stints.insert(std::prev(next)->first);
    }
    EXPECT_EQ(stints.size(), switches.size() / 2);
  }

  Workspace workspace;
  const std::string programs = build_dir() / "tests/vm";
};

TEST_F(FullLinuxGuest, TwoProgramsAtOneAddressRunUnderTheirOwnPids) {
  record("--agent virtio", "modprobe virtio_console; hwtrace-agent; alpha & beta; wait",
         fmt::format("-smp 2 {}", nested_cpu), "tsc=unstable");
  workspace.output_of("hwtrace coverage --strict");

  const auto alpha = stacks_of(printed("alpha"));
  EXPECT_EQ(count_ending_in(alpha, ";main;alpha_opens"), 5U);
  EXPECT_EQ(count_ending_in(alpha, ";main;alpha_opens;.*;do_syscall_64;.*do_sys_openat2"), 5U);
  EXPECT_EQ(count_ending_in(alpha, ";main;alpha_sleeps;.*;hrtimer_nanosleep;do_nanosleep"), 5U);
  EXPECT_EQ(count_ending_in(alpha, "(beta|stack lost).*"), 0U);
  const auto beta = stacks_of(printed("beta"));
  EXPECT_EQ(count_ending_in(beta, ";main;beta_asks;.*;do_syscall_64;__do_sys_newuname"), 7U);
  EXPECT_EQ(count_ending_in(beta, ";main;beta_sleeps"), 7U);
  EXPECT_EQ(count_ending_in(beta, "(alpha|stack lost).*"), 0U);

  expect_perf_to_agree("alpha");
  expect_perf_to_agree("beta");
}

// An Intel CPU turns page-table isolation on, and the compressed kernel KASLR.
TEST_F(FullLinuxGuest, WithoutTheAgentVmlinuxNamesTheKernelAndProcessesStayApart) {
  record("--ring 32M",
         "alpha; beta; awk '$3 ~ /^(_stext|hrtimer_nanosleep)$/ { print $3, $1 }' /proc/kallsyms",
         "-kernel " + shell_quoted((rig_dir() / "vmlinuz").string()), "pti=on");
  const Address text = std::stoull(printed("_stext"), nullptr, 16);
  const Address function = std::stoull(printed("hrtimer_nanosleep"), nullptr, 16);
  workspace.output_of(fmt::format(
      "objcopy --add-symbol hrtimer_nanosleep=.text:{:#x},global,function "
      "--add-symbol end=.text:{:#x},global,function {} vmlinux",
      function - text, function - text + 64, shell_quoted((rig_dir() / "vmlinux").string())));
  for (const auto& [name, sleeps] : {std::pair("alpha", 5), std::pair("beta", 7)}) {
    EXPECT_EQ(workspace.output_of(fmt::format(
                  "hwtrace calls --strict --elf vmlinux --pid {} --function hrtimer_nanosleep "
                  "--depth 0 --fields comm | uniq -c | xargs",
                  printed(name))),
              fmt::format("{} {}\n", sleeps, name));
  }
}

TEST_F(FullLinuxGuest, TheRingHoldsThePathToAPanic) {
  record("--ring 4M --agent agent.stream",
         "hwtrace-agent agent.stream; echo shell $$; echo c >/proc/sysrq-trigger", "");
  EXPECT_THAT(read_file(workspace.path(".guest/console")), HasSubstr("sysrq triggered crash"));
  std::string history = workspace.output_of("hwtrace history --tid " + printed("shell"));
  for (const char* function : {"panic", "sysrq_handle_crash", "__handle_sysrq",
                               "write_sysrq_trigger", "ksys_write", "do_syscall_64"}) {
    EXPECT_THAT(history, HasSubstr(function));
  }
  // The shell is older than the agent, and the page tables of many others were reused before it.
  EXPECT_EQ(workspace.output_of("hwtrace flow --fields ip,module --tid " + printed("shell") +
                                " | grep -v ^ffff | cut -f2 | uniq"),
            "/busybox/busybox\n");
}

TEST_F(FullLinuxGuest, CommSelectsOneProgram) {
  record("--comm beta --user", "alpha & beta; wait; alpha", "");
  const std::string counts = workspace.output_of(
      fmt::format("hwtrace calls --strict --elf {}/beta --fields tid,symbol | tee calls | "
                  "grep -c '\tbeta_asks$'; cut -f1 calls | uniq | wc -l",
                  programs));
  EXPECT_EQ(counts, "7\n1\n");
}

TEST_F(FullLinuxGuest, EachExitOfANestedGuestShows) {
  // KVM's own tracepoint counts them: the 4096, the last HLT, and some for interrupts and faults.
  record("--agent virtio", R"(
    modprobe -a virtio_console kvm-amd
    hwtrace-agent
    cd /sys/kernel/debug/tracing
    echo 1 >events/kvm/kvm_exit/enable
    exit_loop & echo pid $!
    wait
    awk '/^entries:/ { print "exits", $2 }' per_cpu/cpu0/stats)",
         nested_cpu);
  const std::string exits = printed("exits");
  const std::string pid = printed("pid");
  EXPECT_GT(std::stoi(exits), 4096);
  EXPECT_EQ(workspace.output_of("hwtrace flow --strict --fields asm --machine " + pid +
                                " | grep -c ^loop"),
            "4096\n");
  EXPECT_EQ(workspace.output_of("hwtrace profile --pid " + pid +
                                " | grep -A1 'VM exits' | awk 'NR == 2 { print $1 }' | tr -d ,"),
            exits + "\n");
  workspace.output_of("hwtrace timeline -o t.pftrace --pid " + pid);
  const auto viewer = perfetto_viewer(workspace);
  if (!viewer) GTEST_SKIP() << "reading the timeline needs micromamba";
  EXPECT_THAT(query_perfetto(workspace, *viewer, "t.pftrace",
                             "select count(*) || '' from slice where name = '[guest]'"),
              testing::ElementsAre(exits));
}

// The trace is of the guest's loop, as a host in System mode has it. The outer guest's own agent
// stands in for one inside the nested guest.
TEST(FullRunningGuest, RecordFindsTheRealVcpuThread) {
  using enum pt::PacketKind;
  const Workspace workspace;
  const std::vector<pt::Packet> packets = {{psb},
                                           {psbend},
                                           {.kind = vmcs, .value = 0x9000},
                                           {.kind = pip, .flag = true},
                                           {mode_exec},
                                           pt::ip_packet(tip_pge, 0x1003),
                                           {.kind = tnt8, .extra = 3, .value = 7},
                                           pt::ip_packet(fup, 0x1003),
                                           pt::ip_packet(tip_pgd, no_address)};
  workspace.write("guest.pt", as_text(pt::encode(packets)));
  workspace.write("loop", "\xe6\x10\xe2\xfc");
  const Outcome outcome = run_in_guest(workspace,
                                       fmt::format(R"(
    modprobe -a kvm-amd replay_pt
    mkfifo /tmp/go /tmp/tid
    {}/tests/vm/exit_loop guest.pt </tmp/go >/tmp/tid &
    vm=$!
    exec 3>/tmp/go
    read tid </tmp/tid
    echo $vm $tid
    hwtrace-agent --no-files /tmp/stream
    hwtrace doctor >doctor
    hwtrace record --user --vm $vm --agent /tmp/stream -o /tmp/vm.data -- \
      sh -c "echo >&3; while [ -e /proc/$vm/task/$tid ]; do sleep 0.2; done" &&
    cp /tmp/vm.data hwtrace.data)",
                                                   build_dir().string()),
                                       nested_cpu);
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.err, HasSubstr("KVM is in System mode"));
  EXPECT_THAT(read_file(workspace.path("doctor")),
              ContainsRegex("kvm +usable +KVM is in System mode"));

  const std::vector<std::string> ids = split(lines_of(outcome.out).at(0), ' ');
  EXPECT_NE(ids[0], ids[1]);
  EXPECT_THAT(workspace.run("perf report -D -i hwtrace.data | grep machine_pid | tr -s ' '").out,
              HasSubstr(fmt::format("tid: {} machine_pid: {} vcpu: 0", ids[1], ids[0])));
  EXPECT_THAT(workspace.output_of("hwtrace info --all"),
              ContainsRegex(ids[0] + " +[0-9]+ +[0-9]+ +hwtrace-agent"));
  EXPECT_EQ(
      workspace.output_of("hwtrace flow --raw loop:1003 --fields machine,vcpu | uniq -c | xargs"),
      fmt::format("6 {} 0\n", ids[0]));
}

}  // namespace
}  // namespace hwtrace::test
