#include "capture/xen/xen_source.h"

#include <cstring>
#include <thread>

#include "base/bytes.h"
#include "base/fail.h"
#include "capture/guardian.h"
#include "capture/guest/running_guest.h"
#include "capture/polled_ring.h"
#include "capture/pt_hardware.h"
#include "capture/target.h"
#include "capture/xen/hypervisor.h"
#include "recording/vm_records.h"

namespace hwtrace::capture {
namespace {

constexpr std::uint32_t first_reserved_domain = 0x7ff0;
constexpr std::uint32_t max_vcpus = 128;  // of an HVM domain

[[noreturn]] void fail_for_domain(std::uint32_t domain, int error) {
  switch (error) {
    case ESRCH:
      fail("there is no Xen domain {}; see 'xl list'", domain);
    case EINVAL:
      fail(
          "Xen domain {} has no trace buffer; it must be an HVM guest, started with "
          "vmtrace_buf_kb=4096 or the like in its configuration",
          domain);
    case EOPNOTSUPP:
      fail("this Xen was built without CONFIG_VMTRACE; use one that has it");
    case EACCES:
      fail("libxenctrl and the running Xen are of different releases; install the matching tools");
    default:
      fail("Xen refuses to trace domain {}: {}", domain, std::strerror(error));
  }
}

class XenSource final : public Source {
 public:
  XenSource(Recorder& recorder, std::string folder)
      : recorder_(recorder),
        folder_(std::move(folder)),
        xen_(folder_),
        domain_(recorder.options().domain.value_or(0)),
        target_(recorder),
        guest_(recorder) {}

  ~XenSource() override { disable(); }

  void start() override {
    const std::uint32_t vcpus = count_vcpus();
    if (const int error = xen_.buffer_size(domain_, ring_size_)) fail_for_domain(domain_, error);
    check_fixed_ring(recorder_.options(), ring_size_, "the domain's vmtrace_buf_kb");
    std::vector<Bytes> memory(vcpus);
    for (std::uint32_t vcpu = 0; vcpu < vcpus; ++vcpu) {
      check_unused(vcpu);
      memory[vcpu] = xen_.map_buffer(domain_, vcpu, ring_size_);
    }
    // Xen keeps tracing after its client has gone.
    guardian_.emplace([this, vcpus] {
      xen::Hypervisor fresh(folder_);
      for (std::uint32_t vcpu = 0; vcpu < vcpus; ++vcpu) fresh.disable(domain_, vcpu);
    });
    const TraceFormat format = xen_format();
    recorder_.begin(format);
    name_machine();
    guest_.begin(recorder_.rate());
    for (std::uint32_t vcpu = 0; vcpu < vcpus; ++vcpu) enable(vcpu, memory[vcpu], format);
    target_.release();
  }

  // At a byte a nanosecond, which is more than a CPU writes, a ring is not lapped in this time.
  bool poll(std::chrono::milliseconds timeout) override {
    std::this_thread::sleep_for(
        std::min<std::chrono::nanoseconds>(timeout, std::chrono::nanoseconds(ring_size_)));
    guest_.poll();
    return drain() && xen_.is_running(domain_) && target_.running();
  }

  void flush() override { drain(); }

  void stop() override {
    disable();
    guest_.finish();
    if (drain()) return;
    recorder_.tell("the domain was destroyed, so the last of its trace is missing");
    for (Buffer* buffer : buffers_) buffer->mark_loss();
  }

 private:
  std::uint32_t count_vcpus() {
    if (!recorder_.options().domain) fail_usage("the xen source needs --domain ID");
    if (domain_ >= first_reserved_domain) fail_for_domain(domain_, ESRCH);
    std::uint64_t offset = 0;
    if (const int error = xen_.position(domain_, 0, offset)) fail_for_domain(domain_, error);
    std::uint32_t count = 1;
    while (count < max_vcpus && xen_.position(domain_, count, offset) == 0) ++count;
    return count;
  }

  // Setting the controls while another client traces would stop its trace.
  void check_unused(std::uint32_t vcpu) {
    std::uint64_t control = 0;
    if (const int error = xen_.get_control(domain_, vcpu, control)) fail_for_domain(domain_, error);
    if ((control & rtit::enable) == 0) return;
    fail("tracing is already in use on vCPU {} of domain {}; end the other tracer", vcpu, domain_);
  }

  // Xen lets a client set none of the periods, so the unit is taken to have none.
  TraceFormat xen_format() {
    TraceFormat format =
        pt_format(host_system(), {.present = true}, recorder_.options(), ring_size_);
    format.rate = recorder_.rate();
    return format;
  }

  void name_machine() {
    const recording::MachineIdentity machine{static_cast<std::int32_t>(domain_)};
    const Bytes body = bytes_of(machine);
    recorder_.add({.what = sideband::Private{
                       static_cast<std::uint16_t>(recording::VmRecord::machine_identity),
                       {body.begin(), body.end()}}});
  }

  void enable(std::uint32_t vcpu, Bytes memory, const TraceFormat& format) {
    buffers_.push_back(&recorder_.open_buffer({.cpu = static_cast<std::int32_t>(vcpu)}));
    rings_.emplace_back(memory, *buffers_.back(), [this, vcpu] {
      std::uint64_t offset = 0;
      return xen_.position(domain_, vcpu, offset) == 0 ? std::optional(offset) : std::nullopt;
    });
    const std::uint64_t control = (format.config & ~rtit::enable) | (format.user ? rtit::user : 0) |
                                  (format.kernel ? rtit::kernel : 0);
    int error = xen_.set_control(domain_, vcpu, control);
    if (error == 0) error = xen_.reset_and_enable(domain_, vcpu);
    if (error != 0)
      fail("Xen refuses to trace vCPU {} of domain {}: {}", vcpu, domain_, std::strerror(error));
    enabled_ = vcpu + 1;
  }

  void disable() {
    while (enabled_ != 0) xen_.disable(domain_, --enabled_);
  }

  bool drain() {
    bool answered = true;
    for (PolledRing& ring : rings_) answered &= ring.drain();
    return answered;
  }

  Recorder& recorder_;
  std::string folder_;
  xen::Hypervisor xen_;
  std::uint32_t domain_;
  Target target_;
  guest::RunningGuest guest_;
  std::size_t ring_size_ = 0;
  std::uint32_t enabled_ = 0;  // how many vCPUs
  std::vector<Buffer*> buffers_;
  std::vector<PolledRing> rings_;
  std::optional<Guardian> guardian_;
};

Availability probe_xen(const std::string& folder) {
  try {
    if (xen::Hypervisor(folder).offers_tracing().value_or(true)) return {true, "Xen answers"};
    return {false, "Xen offers no vmtrace on this host",
            "it needs an Intel CPU that allows PT in guests, and Xen built with CONFIG_VMTRACE"};
  } catch (const xen::Hypervisor::Refusal& refusal) {
    return {false, refusal.what(), refusal.fix};
  }
}

}  // namespace

SourceType xen_source(const std::string& library_folder) {
  return {
      .name = "xen",
      .summary = "Intel PT for the vCPUs of a Xen guest",
      .preference = 3,
      .capabilities = {.command = true,
                       .domain = true,
                       .kernel = true,
                       .no_return_compression = true,
                       .no_branches = true,
                       .agent = true},
      .probe = [library_folder] { return probe_xen(library_folder); },
      .create =
          [library_folder](Recorder& recorder) {
            return std::make_unique<XenSource>(recorder, library_folder);
          },
      .selftest =
          [] {
            return "none, since it takes a guest; try 'hwtrace record --domain ID --duration 1s'";
          }};
}

}  // namespace hwtrace::capture
