// Host and guest both trace across 4096 VM exits on the software unit, into a flight recorder's
// small rings. The host's buffer fills at another point each time, and snapshots fall inside the
// transitions.

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <map>
#include <set>

#include "hwtrace/session.h"
#include "pt/vmx.h"
#include "support/workspace.h"

namespace hwtrace::test {
namespace {

using pt::KvmMode;

constexpr unsigned exit_count = 4096;
constexpr std::uint64_t shared_cr3 = 0x7000;  // the same number on both sides
constexpr std::int32_t machine = 100;

constexpr Address host = 0x400000;
const std::vector<std::uint8_t> host_code = {
    0xff, 0xc9,              // 00 spin: dec ecx
    0x75, 0xfc,              // 02 jnz spin
    0xe8, 0x0f, 0,    0, 0,  // 04 call leaf
    0xe8, 0x0a, 0,    0, 0,  // 09 call leaf; the transition has begun
    0x0f, 0x01, 0xc3,        // 0e vmresume
    0xe8, 0x02, 0,    0, 0,  // 11 call leaf; exits arrive here
    0xeb, 0xe8,              // 16 jmp spin; the transition is over
    0xc3};                   // 18 leaf: ret

constexpr Address guest_start = 0x500000;
const std::vector<std::uint8_t> guest_code = {0xa8, 0x01,   // 0 test al, 1
                                              0x74, 0x01,   // 2 jz 5
                                              0x90,         // 4 nop
                                              0xe6, 0x10};  // 5 out; it exits, and resumes at 0

// What the run did, to compare the recording with.
struct Truth {
  std::map<std::int32_t, std::string> flows;  // by buffer: lines of machine and address
  std::set<Address> filled_at;
  std::set<Address> snapshots_at;
  unsigned fills = 0;
};

class Cpu final : public Source {
 public:
  Cpu(Recorder& recorder, KvmMode mode, Truth& truth)
      : recorder_(recorder),
        mode_(mode),
        truth_(truth),
        vmx_(mode == KvmMode::system ? pt::VmxUnit(host_unit_)
                                     : pt::VmxUnit(host_unit_, guest_unit_)) {}

  void start() override {
    recorder_.begin({.per_cpu = true, .guests = true, .kernel = true, .rate = TickRate{}});
    add_process({machine, 101}, 0, host, host_code);
    if (mode_ == KvmMode::system) {
      recorder_.add({0, {machine, 101}, sideband::VirtualCpu{machine, 0}});
      add_process({7, 7, machine, 0}, 0, guest_start, guest_code);
    } else {
      add_process({7, 7}, 1, guest_start, guest_code);
    }
    for (const std::int32_t cpu : {0, 1}) buffers_[cpu] = &recorder_.open_buffer({.cpu = cpu});
  }

  bool poll(std::chrono::milliseconds) override {
    host_unit_.time(100);
    host_unit_.set_paging(shared_cr3, false);
    vmx_.start_host(host);
    for (exit_ = 0; exit_ < exit_count; ++exit_) run_round();
    vmx_.stop_host(host);
    return false;
  }

  void flush() override {}
  void stop() override {}

 private:
  void add_process(const sideband::Task& task, std::int32_t cpu, Address start,
                   const std::vector<std::uint8_t>& code) {
    recorder_.add({1, task, sideband::Name{"side", true}, cpu});
    recorder_.add({2, task, sideband::Code{start, code, "//anon"}, cpu});
    recorder_.add({3, task, sideband::Switch{}, cpu});
  }

  void run_round() {
    host_unit_.time(1000 * (exit_ + 1));
    guest_unit_.time(1000 * (exit_ + 1));
    full_at_ = host_unit_.size() + exit_ % 5;
    skid_ = exit_ / 5 % 17;
    steps_in_transition_ = 0;
    for (unsigned left = exit_ % 3 + 1; left > 0; --left) {
      step(host);
      if (step(host + 2)) host_unit_.outcome(left > 1);
    }
    call_leaf(host + 0x4);
    vmx_.prepare_entry(host + 0x9);
    in_transition_ = true;
    call_leaf(host + 0x9);
    step(host + 0xe);
    run_guest();
    call_leaf(host + 0x11);
    vmx_.finish_exit(host + 0x16);
    in_transition_ = false;
    step(host + 0x16);
    if (full_at_) take_interrupt(host);
  }

  void run_guest() {
    vmx_.enter(0x9000, {guest_start, shared_cr3});
    in_guest_ = true;
    step(guest_start);
    if (step(guest_start + 2)) vmx_.current().outcome(exit_ % 2 == 0);
    if (exit_ % 2 == 1) step(guest_start + 4);
    vmx_.exit(guest_start + 5, {host + 0x11, shared_cr3});
    in_guest_ = false;
    guest_unit_.flush();
  }

  void call_leaf(Address call) {
    if (step(call)) host_unit_.call(call + 5);
    if (step(host + 0x18)) host_unit_.ret(call + 5);
  }

  // Runs the instruction at `ip`, after whatever is due before it. Returns whether it is traced.
  bool step(Address ip) {
    const bool host_can_act = !in_guest_ || mode_ == KvmMode::system;
    if (full_at_ && host_unit_.size() >= *full_at_ && skid_-- <= 0 && host_can_act) {
      take_interrupt(ip);
    }
    if (in_transition_ && host_can_act && steps_in_transition_++ == exit_ % 7) {
      truth_.snapshots_at.insert(ip);
      vmx_.pause_host(ip, [&] {
        recorder_.snapshot("test");
        if (full_at_ && exit_ % 11 == 0) take_interrupt(ip);
      });
    }
    const bool has_own_buffer = in_guest_ && mode_ == KvmMode::host_guest;
    const bool traced = in_guest_ || !in_transition_ || mode_ == KvmMode::system;
    EXPECT_EQ(host_unit_.enabled(), traced && !has_own_buffer);
    if (traced) {
      truth_.flows[has_own_buffer] +=
          fmt::format("{}\t{:x}\n", in_guest_ && !has_own_buffer ? machine : 0, ip);
    }
    return traced;
  }

  void take_interrupt(Address ip) {
    full_at_.reset();
    ++truth_.fills;
    truth_.filled_at.insert(ip);
    vmx_.pause_host(ip, [&] { recorder_.snapshot("full"); });
  }

  Recorder& recorder_;
  KvmMode mode_;
  Truth& truth_;
  std::array<Buffer*, 2> buffers_{};
  pt::Unit host_unit_{{.psb_bytes = 256}, [this](Bytes bytes) { buffers_[0]->write(bytes); }};
  pt::Unit guest_unit_{{.return_compression = false, .psb_bytes = 512},
                       [this](Bytes bytes) { buffers_[1]->write(bytes); }};
  pt::VmxUnit vmx_;
  unsigned exit_ = 0;
  std::optional<std::uint64_t> full_at_;
  int skid_ = 0;  // instructions between the buffer's filling and the interrupt
  unsigned steps_in_transition_ = 0;
  bool in_transition_ = false;
  bool in_guest_ = false;
};

class KvmModes : public testing::TestWithParam<KvmMode> {};

TEST_P(KvmModes, KeepBothFlowsWholeAndApart) {
  const Workspace workspace;
  Truth truth;
  const SourceType cpu{
      .name = "cpu",
      .capabilities = {.cpus = true},
      .probe = [] { return Availability{true}; },
      .create =
          [&](Recorder& recorder) { return std::make_unique<Cpu>(recorder, GetParam(), truth); }};
  Session session(
      {.source = "cpu", .output = workspace.path("hwtrace.data"), .cpus = {0}, .ring_size = 4096},
      {}, {cpu});
  ASSERT_TRUE(session.wait_for(std::chrono::minutes(10)));
  EXPECT_GT(session.finish().trace_size, 20 * 4096U);

  const bool shared = GetParam() == KvmMode::system;
  EXPECT_EQ(truth.fills, exit_count);
  for (const Address offset : {0x0, 0x2, 0x4, 0x9, 0xe, 0x11, 0x16, 0x18}) {
    EXPECT_TRUE(truth.filled_at.contains(host + offset)) << offset;
  }
  EXPECT_EQ(truth.filled_at.contains(guest_start + 2), shared);
  for (const Address offset : {0x9, 0xe, 0x11, 0x18}) {
    EXPECT_TRUE(truth.snapshots_at.contains(host + offset)) << offset;
  }
  workspace.output_of("hwtrace flow --strict --fields cpu,machine,ip >flow");
  for (const std::int32_t buffer : {0, 1}) {
    const std::string decoded =
        workspace.output_of(fmt::format("sed -n 's/^{}\t//p' flow", buffer));
    EXPECT_TRUE(decoded == truth.flows[buffer]) << "buffer " << buffer;
  }
}

INSTANTIATE_TEST_SUITE_P(Both, KvmModes, testing::Values(KvmMode::system, KvmMode::host_guest),
                         [](const auto& mode) { return mode.index == 0 ? "System" : "HostGuest"; });

TEST(HostGuestMode, EntryFailsWhileTheHostTraces) {
  pt::Unit host_unit({}, [](Bytes) {});
  pt::Unit guest_unit({}, [](Bytes) {});
  pt::VmxUnit vmx(host_unit, guest_unit);
  vmx.start_host(host);
  EXPECT_THROW(vmx.enter(0x9000, {guest_start}), Error);
}

TEST(HostGuestMode, StartAndStopInATransitionWaitForItsEnd) {
  pt::Unit host_unit({}, [](Bytes) {});
  pt::Unit guest_unit({}, [](Bytes) {});
  pt::VmxUnit vmx(host_unit, guest_unit);
  vmx.prepare_entry(host);
  vmx.start_host(host);
  EXPECT_FALSE(host_unit.enabled());
  vmx.finish_exit(host);
  EXPECT_TRUE(host_unit.enabled());
  vmx.prepare_entry(host);
  vmx.stop_host(host);
  vmx.finish_exit(host);
  EXPECT_FALSE(host_unit.enabled());
}

}  // namespace
}  // namespace hwtrace::test
