#include "capture/guest/exit_loop.h"

#if defined(__linux__) && defined(__x86_64__)

#include <fcntl.h>
#include <linux/kvm.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include <algorithm>
#include <vector>

#include "base/bytes.h"
#include "base/fail.h"
#include "hwtrace/trace_format.h"

namespace hwtrace::capture::guest {
namespace {

constexpr std::uint32_t loop_address = 0x1000;
constexpr std::uint32_t guest_buffer_size = 1 << 20;  // and its address
constexpr std::uint8_t exit_port = 0x10;
constexpr std::uint32_t output_base_msr = 0x560;
constexpr std::uint32_t output_mask_msr = 0x561;
constexpr std::uint32_t control_msr = 0x570;

int kvm_call(int fd, unsigned long request, const char* name, auto argument) {
  const int result = ::ioctl(fd, request, argument);
  if (result < 0) fail_errno("KVM refuses {}", name);
  return result;
}

std::span<std::uint8_t> map_shared(int fd, std::size_t size) {
  void* start = ::mmap(nullptr, size, PROT_READ | PROT_WRITE,
                       MAP_SHARED | (fd < 0 ? MAP_ANONYMOUS : 0), fd, 0);
  if (start == MAP_FAILED) fail_errno("cannot map the test guest's memory");
  return {static_cast<std::uint8_t*>(start), size};
}

// 16-bit code.
std::vector<std::uint8_t> exit_loop_code(bool traces_itself) {
  std::vector<std::uint8_t> code;
  const auto emit = [&](std::initializer_list<std::uint8_t> opcode, auto... operands) {
    code.insert(code.end(), opcode);
    (std::ranges::copy(bytes_of(operands), std::back_inserter(code)), ...);
  };
  const auto write_msr = [&](std::uint32_t msr, std::uint32_t value) {
    if (!traces_itself) return;
    emit({0x66, 0xb9}, msr);               // mov ecx
    emit({0x66, 0xb8}, value);             // mov eax
    emit({0x66, 0x31, 0xd2, 0x0f, 0x30});  // xor edx, edx; wrmsr
  };
  write_msr(output_base_msr, guest_buffer_size);
  write_msr(output_mask_msr, guest_buffer_size - 1);
  write_msr(control_msr, rtit::enable | rtit::kernel | rtit::user | rtit::branches);
  emit({0xb9}, std::uint16_t{ExitLoop::exit_count});  // mov cx
  emit({0xe6, exit_port, 0xe2, 0xfc});                // again: out; loop again
  write_msr(control_msr, 0);
  emit({0xf4});  // hlt
  return code;
}

}  // namespace

ExitLoop::ExitLoop(bool traces_itself) {
  const UniqueFd kvm(::open("/dev/kvm", O_RDWR | O_CLOEXEC));
  if (!kvm) fail_errno("cannot open /dev/kvm");
  machine_.reset(kvm_call(kvm.get(), KVM_CREATE_VM, "a new machine", 0));
  memory_ = map_shared(-1, 2 * guest_buffer_size);
  std::ranges::copy(exit_loop_code(traces_itself), &memory_[loop_address]);
  const kvm_userspace_memory_region region{
      .memory_size = memory_.size(),
      .userspace_addr = reinterpret_cast<std::uintptr_t>(memory_.data())};
  kvm_call(machine_.get(), KVM_SET_USER_MEMORY_REGION, "memory", &region);
  vcpu_.reset(kvm_call(machine_.get(), KVM_CREATE_VCPU, "a vCPU", 0));
  run_area_ = map_shared(vcpu_.get(), kvm_call(kvm.get(), KVM_GET_VCPU_MMAP_SIZE, "a size", 0));
  if (traces_itself) give_host_cpuid(kvm.get());

  kvm_sregs segments{};
  kvm_call(vcpu_.get(), KVM_GET_SREGS, "to give segments", &segments);
  segments.cs.base = segments.cs.selector = 0;
  kvm_call(vcpu_.get(), KVM_SET_SREGS, "segments", &segments);
  const kvm_regs registers{.rip = loop_address, .rflags = 2};
  kvm_call(vcpu_.get(), KVM_SET_REGS, "registers", &registers);
}

ExitLoop::~ExitLoop() {
  ::munmap(run_area_.data(), run_area_.size());
  ::munmap(memory_.data(), memory_.size());
}

// KVM lets a guest set only those trace bits that its CPUID shows.
void ExitLoop::give_host_cpuid(int kvm) const {
  constexpr std::uint32_t max_leaves = 256;
  std::vector<std::uint8_t> table(sizeof(kvm_cpuid2) + max_leaves * sizeof(kvm_cpuid_entry2));
  store(table.data(), max_leaves);
  kvm_call(kvm, KVM_GET_SUPPORTED_CPUID, "to give its CPUID", table.data());
  kvm_call(vcpu_.get(), KVM_SET_CPUID2, "its own CPUID", table.data());
}

void ExitLoop::run(const std::function<void(unsigned)>& on_exit) {
  const auto& state = *reinterpret_cast<const kvm_run*>(run_area_.data());
  for (unsigned exits = 0;;) {
    if (::ioctl(vcpu_.get(), KVM_RUN, 0) < 0) {
      if (errno == EINTR) continue;
      fail_errno("KVM cannot run the test guest");
    }
    if (state.exit_reason == KVM_EXIT_HLT && exits == exit_count) return;
    if (state.exit_reason != KVM_EXIT_IO || state.io.port != exit_port) {
      fail("the test guest stopped after {} exits, with KVM exit reason {}", exits,
           state.exit_reason);
    }
    on_exit(exits++);
  }
}

Bytes ExitLoop::guest_trace() const { return memory_.subspan(guest_buffer_size); }

}  // namespace hwtrace::capture::guest

#endif
