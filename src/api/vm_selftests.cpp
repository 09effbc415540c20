#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "api/selftest.h"
#include "base/fail.h"
#include "base/temporary_folder.h"
#include "capture/guest/exit_loop.h"
#include "capture/guest/kvm_host.h"
#include "capture/qemu/command_line.h"
#include "hwtrace/decoder.h"
#include "hwtrace/doctor.h"
#include "pt/packet_reader.h"
#include "pt/sync.h"
#include "recording/recording.h"

namespace hwtrace {
namespace {

constexpr Address known_firmware = 0xf0000;
constexpr unsigned firmware_rounds = 1000;

// Real mode. It calls a function in a loop, and ends in a triple fault.
std::string known_firmware_image() {
  using namespace std::string_view_literals;
  std::string image(
      "\xb9\xe8\x03"              // 0 mov cx, 1000
      "\xe8\x0a\x00"              // 3 call 16
      "\xe2\xfb"                  // 6 loop 3
      "\x2e\x0f\x01\x1e\x20\x00"  // 8 lidt [cs:32], which is zeros
      "\x0f\x0b"                  // 14 ud2
      "\xc3"sv);                  // 16 ret
  image.resize(0xfff0);
  image += "\xea\x00\x00\x00\xf0"sv;  // jmp f000:0
  image.resize(0x10000);
  return image;
}

std::vector<Address> known_firmware_flow() {
  std::vector<Address> flow = {0xfffffff0, known_firmware};
  for (unsigned round = 0; round < firmware_rounds; ++round) {
    flow.insert(flow.end(), {known_firmware + 3, known_firmware + 16, known_firmware + 6});
  }
  flow.push_back(known_firmware + 8);
  return flow;
}

struct InstructionList final : FlowVisitor {
  void on_block(const ExecutedBlock& block) override {
    for (Address at = block.start; const std::uint8_t size : block.instruction_sizes) {
      addresses.push_back(std::exchange(at, at + size));
    }
  }

  std::vector<Address> addresses;
};

struct SideCounts {
  // Conditional branches, by whether the trace says that they ran in a guest.
  std::array<std::uint64_t, 2> branches{};
  std::uint64_t exits = 0;
  std::uint64_t losses = 0;

  void add(const Rope& trace) {
    bool in_guest = false;
    for (pt::PacketReader reader(trace, pt::find_psb(trace, 0)); !reader.at_end();) {
      const pt::Packet packet = reader.next();
      if (packet.kind == pt::PacketKind::tnt8 || packet.kind == pt::PacketKind::tnt64) {
        branches[in_guest] += packet.extra;
      } else if (packet.kind == pt::PacketKind::pip) {
        exits += std::exchange(in_guest, packet.flag) && !packet.flag;
      }
      losses += packet.kind == pt::PacketKind::ovf || packet.kind == pt::PacketKind::invalid;
    }
  }
};

Availability probe_kvm() {
  const std::string mode = capture::guest::describe(capture::guest::kvm_mode());
  if (::access("/dev/kvm", F_OK) != 0) {
    return {false, "there is no /dev/kvm", "sudo modprobe kvm_intel, or use --source qemu"};
  }
  if (::access("/dev/kvm", R_OK | W_OK) != 0) {
    return {false, "this user may not open /dev/kvm; " + mode, "run hwtrace as root"};
  }
  for (const SourceType& source : builtin_sources()) {
    if (source.capabilities.vm && source.probe().usable) return {true, mode};
  }
  return {false, "it needs the perf source; " + mode, "use --source qemu"};
}

#if defined(__linux__) && defined(__x86_64__)

std::string run_kvm_selftest() {
  using capture::guest::ExitLoop;
  const bool own_buffer = capture::guest::kvm_mode() == pt::KvmMode::host_guest;
  const TemporaryFolder folder;
  ExitLoop guest(own_buffer);
  Session session({.output = folder / "kvm.data", .pid = ::getpid(), .user = true, .kernel = true});
  // A longer wait each time moves the host's buffer-full interrupt across the way into the guest.
  guest.run([](unsigned exit) {
    for (unsigned spin = 0; spin < exit; ++spin) asm volatile("");
  });
  session.finish();

  SideCounts host;
  for (const auto recorded = recording::open(folder / "kvm.data");
       const recording::Stream& stream : recorded.streams) {
    host.add(stream.bytes);
    host.losses += stream.losses.size();
  }
  SideCounts own;
  own.add(Rope(guest.guest_trace()));
  const std::uint64_t found = own_buffer ? own.branches[0] : host.branches[1];
  if (host.losses + own.losses != 0) fail("trace was lost {} times", host.losses + own.losses);
  if (host.branches[0] == 0) fail("the host's buffer has none of the host's branches");
  if (found != ExitLoop::exit_count) {
    fail("the trace has {} of the guest's {} branches", found, ExitLoop::exit_count);
  }
  if (own_buffer ? host.branches[1] != 0 : host.exits < ExitLoop::exit_count) {
    fail("the host's buffer has {} VM exits and {} of the guest's branches", host.exits,
         host.branches[1]);
  }
  return fmt::format("across {} VM exits, each of the guest's branches is in {} buffer",
                     ExitLoop::exit_count, own_buffer ? "its own" : "the host's");
}

#else

std::string run_kvm_selftest() { fail("the test guest needs an x86-64 Linux host"); }

#endif

}  // namespace

std::string run_qemu_selftest(const SourceType& source) {
  const TemporaryFolder folder;
  std::ofstream(folder / "firmware", std::ios::binary) << known_firmware_image();
  Session session(
      {.source = source.name,
       .output = folder / "qemu.data",
       .command = {capture::qemu::default_program, "-accel", "tcg", "-nodefaults", "-nic", "none",
                   "-display", "none", "-no-reboot", "-bios", folder / "firmware"}},
      {}, {source});
  finish_selftest(session);
  InstructionList ran;
  visit_flow(Trace::open(folder / "qemu.data"), {}, ran);
  const std::vector<Address> expected = known_firmware_flow();
  if (ran.addresses != expected) {
    fail("the trace leaves the known flow at instruction {}",
         std::ranges::mismatch(ran.addresses, expected).in2 - expected.begin() + 1);
  }
  return fmt::format("all {} instructions of a known firmware are exact", expected.size());
}

SourceType kvm_check() {
  return {.name = "kvm",
          .summary = "a running KVM guest with its host, by record --vm",
          .probe = probe_kvm,
          .selftest = run_kvm_selftest};
}

}  // namespace hwtrace
