#include "capture/guest/running_guest.h"

#include <algorithm>
#include <cmath>
#include <thread>

#include "base/fail.h"

namespace hwtrace::capture::guest {
namespace {

constexpr std::chrono::milliseconds finish_step(10);
constexpr int finish_steps = 50;

sideband::Note clock_note(const GuestClock& clock) {
  const double scale =
      std::ldexp(static_cast<double>(clock.ratio), -static_cast<int>(clock.fraction_bits));
  return {sideband::NoteKind::guest_clock, static_cast<std::uint64_t>(clock.offset),
          fmt::format("{}", scale)};
}

}  // namespace

RunningGuest::RunningGuest(Recorder& recorder, const HostPaths& paths) : recorder_(recorder) {
  const RecordOptions& options = recorder.options();
  if (!options.agent.empty() && !options.vm && !options.domain) {
    fail_usage("--agent is for a guest: use it with --vm, --domain or --source qemu");
  }
  if (options.agent == "virtio") {
    fail_usage(
        "--agent virtio cannot add a port to a running guest; give the path of the port's "
        "socket, or of a file in a shared folder");
  }
  machine_ = options.vm.value_or(static_cast<std::int32_t>(options.domain.value_or(0)));
  if (options.vm) {
    vcpus_ = find_vcpus(*options.vm, paths);
    recorder.tell(describe(kvm_mode(paths)));
  }
  if (!std::ranges::all_of(vcpus_, [](const VcpuThread& vcpu) { return vcpu.clock.has_value(); })) {
    constexpr std::string_view cause =
        "the guest's TSC offset cannot be read; run hwtrace as root, with debugfs mounted";
    if (!options.agent.empty()) fail("--agent needs the guest's clock, but {}", cause);
    recorder.tell(fmt::format("times inside the guest will be rough: {}", cause));
  }
  if (!options.agent.empty()) agent_.emplace(recorder, options.agent, AgentLink::Guest::running);
}

void RunningGuest::begin(const TickRate& rate) {
  rate_ = rate;
  for (const VcpuThread& vcpu : vcpus_) {
    const sideband::Task thread{machine_, vcpu.tid};
    recorder_.add({0, thread, sideband::VirtualCpu{machine_, vcpu.vcpu}});
    if (vcpu.clock) recorder_.add({0, thread, clock_note(*vcpu.clock)});
  }
}

void RunningGuest::poll() {
  if (!agent_) return;
  agent_->poll(machine_, [this](Frame frame) {
    watermarks_ += std::holds_alternative<Watermark>(frame);
    if (auto* record = std::get_if<sideband::Record>(&frame)) take(std::move(*record));
  });
}

void RunningGuest::take(sideband::Record record) {
  const std::int32_t vcpu = std::max(record.cpu, 0);
  GuestClock clock;  // under Xen the trace is in the guest's time too
  if (!vcpus_.empty()) {
    if (static_cast<std::size_t>(vcpu) >= vcpus_.size()) return;
    clock = vcpus_[vcpu].clock.value_or(clock);
    record.task.machine = machine_;
    record.task.vcpu = vcpu;
    record.cpu = 0;
  }
  if (record.time != 0) record.time = rate_.to_nanoseconds(clock.to_host(record.time));
  recorder_.add(std::move(record));
}

// The second watermark from now is sure to cover this moment.
void RunningGuest::finish() {
  if (!agent_) return;
  poll();
  const unsigned enough = watermarks_ + 2;
  for (int step = 0; step < finish_steps && watermarks_ < enough; ++step) {
    std::this_thread::sleep_for(finish_step);
    poll();
  }
  agent_->tell_if_unheard();
}

}  // namespace hwtrace::capture::guest
