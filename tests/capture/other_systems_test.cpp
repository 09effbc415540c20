// Other systems: a real kernel and a real hypervisor in QEMU.

#include <fmt/core.h>
#include <gmock/gmock.h>

#include "base/bytes.h"
#include "capture/perf_kernel.h"
#include "capture/rig.h"
#include "support/guest.h"

namespace hwtrace::test {
namespace {

using testing::HasSubstr;

struct PlainUnit final : PerfKernel {
  std::uint64_t rtit_ctl() override { return rtit::branches | rtit::tsc; }
  std::vector<AddressRange> filters() override { return {}; }
};

std::string known_trace(unsigned rounds) {
  PlainUnit unit;
  std::string trace;
  for (const auto& part : trace_of(capture::KnownProgram(rounds), unit)) trace += as_text(part);
  trace.resize(align_up(trace.size(), 8));
  return trace;
}

// The guest's PMU replays what a traced thread writes to its device, through the kernel's own ring.
TEST(FullRealKernel, PerfSourceGetsEveryByteAndSetsTheUnit) {
  const Workspace workspace;
  workspace.write("sent.pt", known_trace(60000));
  std::filesystem::copy(build_dir() / "tests/capture/requests", workspace.path());
  const Outcome guest = run_in_guest(workspace, R"(
    set -e
    modprobe replay_pt
    unit=/sys/module/replay_pt/parameters
    cp sent.pt requests /tmp && shared=$PWD && cd /tmp
    hwtrace record -o streamed.data --buffer 16K -- cat sent.pt >/dev/replay-pt
    hwtrace record -o ring.data --ring 16K -- cat sent.pt >/dev/replay-pt
    hwtrace record -o cpus.data --cpus all --buffer 16K -- cat sent.pt >/dev/replay-pt
    echo N >$unit/lossless
    hwtrace record -o lossy.data --buffer 4K -- cat sent.pt >/dev/replay-pt
    hwtrace record --timing cycles --filter slow_path --snapshot-at finish -- ./requests 1 -1
    printf '%x\n' $(cat $unit/last_config) && cut -d' ' -f1 $unit/last_filters
    hwtrace record --start-at main -- ./requests 1 -1 || echo refused
    cp *.data $shared)");
  ASSERT_EQ(guest.status, 0) << guest.err;
  EXPECT_EQ(guest.out, "300e603\nfilter\nrefused\n");
  EXPECT_THAT(guest.err, HasSubstr("recording with the perf source"));
  EXPECT_THAT(guest.err, HasSubstr("Linux 6.13"));

  EXPECT_EQ(workspace.output_of(R"(
    packets() { hwtrace packets $1 --fields kind,payload | grep -v ^pad; }
    packets sent.pt >sent
    packets streamed.data | cmp - sent
    packets cpus.data | cmp - sent
    packets ring.data >ring && [ $(wc -l <ring) -gt 5000 ] && tail -n $(wc -l <ring) sent | cmp - ring
    for file in streamed cpus; do
      echo $(( $(perf report -D -i $file.data | grep -c ' TIP ') - $(grep -c '^tip\s' sent) ))
    done)"),
            "0\n0\n");
  EXPECT_THAT(guest.err, testing::ContainsRegex("lossy.data[^\n]* loss(es)? of trace"));
  EXPECT_THAT(
      workspace.output_of("perf script -i streamed.data --no-itrace --show-task-events | cat"),
      HasSubstr("COMM exec: cat"));
  EXPECT_GT(std::filesystem::file_size(workspace.path("cpus.data")), 10U << 20)
      << "the kernel's code is copied";
}

TEST(FullRealKernel, PerfSourceChoosesThreadsAndSnapshots) {
  const Workspace workspace;
  workspace.write("sent.pt", known_trace(500));
  for (const char* file : {"replayer", "liblate.so"})
    std::filesystem::copy(build_dir() / "tests/capture" / file, workspace.path());
  const Outcome guest = run_in_guest(workspace, R"(
    set -e
    modprobe replay_pt
    cp sent.pt replayer liblate.so /tmp && shared=$PWD && cd /tmp
    record() { out=$1; shift; hwtrace record -o $out.data "$@" >/dev/replay-pt; }
    replay='./replayer sent.pt /tmp/liblate.so'
    record late --snapshot-at late_function@/tmp/liblate.so -- $replay 0
    record slow --snapshot-at usleep@libc --slower-than 2s -- $replay 2500
    record quick --snapshot-at usleep@libc --slower-than 2s -- $replay 0
    record named --comm replayer -- $replay 0
    record unnamed --comm other -- $replay 0
    cp replayer renamed
    record child --comm renamed -- sh -c "$replay 0; (sleep 2; cat sent.pt) | ./renamed /proc/self/fd/0 /tmp/liblate.so 0"
    cp *.data $shared)");
  ASSERT_EQ(guest.status, 0) << guest.err;
  EXPECT_EQ(workspace.output_of(R"(
    packets() { hwtrace packets $1 --fields kind,payload 2>/dev/null | grep -v ^pad; }
    sent=$(packets sent.pt)
    for name in late slow quick named unnamed child; do
      case $(packets $name.data) in "$sent") echo all ;; "") echo none ;; *) echo some ;; esac
    done | xargs)"),
            "all all none all none all\n")
      << guest.err;
}

// Yama lets a process trace only its descendants, which the guardian has none of.
TEST(FullRealKernel, SoftSourceWorksUnderYama) {
  const Workspace workspace;
  std::filesystem::copy(build_dir() / "tests/capture/region_example", workspace.path());
  const Outcome guest = run_in_guest(workspace, R"sh(
    echo 1 >/proc/sys/kernel/yama/ptrace_scope
    cp region_example "$(command -v hwtrace)" /tmp && cd /tmp && chmod 777 .
    mkdir -p /etc && echo 'user:x:1000:1000::/tmp:/bin/sh' >/etc/passwd
    su user -c './hwtrace record --source soft -- sh -c "( (sleep 1; /bin/echo orphan) & ) | cat"'
    ./hwtrace flow --strict --fields comm | grep -c '^echo$' >/dev/null && echo traced
    su user -c ./region_example >/dev/null; echo $?
    su user -c 'sleep 100 & exec ./hwtrace record --source soft --pid $! --duration 1s' >/dev/null
    echo $?)sh");
  EXPECT_EQ(guest.out, "orphan\ntraced\n0\n0\n") << guest.err;
  EXPECT_THAT(guest.err, testing::Not(HasSubstr("untraced")));
}

TEST(FullRealXen, RefusalIsExplained) {
  const Workspace workspace;
  const std::string boot = guest_command(workspace, R"(
    modprobe xen-privcmd
    cat /sys/hypervisor/type
    hwtrace record --domain 1
    echo $?)");
  // The same guest, as Xen's first domain.
  workspace.write("boot-command", boot);
  workspace.output_of("rig=" + shell_quoted(rig_dir().string()) + R"sh(
    set -e
    package=$(apt-cache search --names-only '^xen-hypervisor-[0-9.]*-amd64$' | cut -d' ' -f1)
    apt-get -qq -o APT::Sandbox::User="$(id -un)" download "$package"
    dpkg-deb -x ./*.deb . && zcat boot/xen-*-amd64.gz >xen
    eval "set -- $(<boot-command)"
    for word; do [[ $word != console=* ]] || arguments=${word/ttyS0/hvc0}; done
    timeout 600 "$@" -cpu qemu64,+svm,+npt -m 1024 -kernel xen \
      -append 'console=com1 dom0_mem=512M' -initrd "$rig/vmlinux $arguments,$rig/initramfs.cpio")sh");
  EXPECT_EQ(read_file(workspace.path(".guest/out")), "xen\n125\n")
      << read_file(workspace.path(".guest/console"));
  EXPECT_THAT(read_file(workspace.path(".guest/err")),
              HasSubstr("Xen offers no vmtrace on this host"));
}

}  // namespace
}  // namespace hwtrace::test
