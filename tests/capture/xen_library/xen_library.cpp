// Stands in for libxenctrl and libxenforeignmemory, with their own declarations.

#include <sys/mman.h>

#include <cerrno>
#include <mutex>

#include "capture/xen_library/xen_state.h"

#define __XEN_TOOLS__
extern "C" {
#include <xenctrl.h>
#include <xenforeignmemory.h>
}

using hwtrace::test::XenState;

extern "C" XenState* xen_stand_in_state() {
  static void* const memory =
      mmap(nullptr, sizeof(XenState), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  return static_cast<XenState*>(memory);
}

namespace {

constexpr std::uint64_t trace_enable = 1;
constexpr std::uint64_t settable_bits = 0x2c0d;

XenState& xen() { return *xen_stand_in_state(); }

int result_of(int error) {
  errno = error;
  return error == 0 ? 0 : -1;
}

int domain_error(std::uint32_t domain) {
  if (domain == 0) return EINVAL;
  if (domain != XenState::domain || !xen().domain_exists) return ESRCH;
  return xen().buffer_size == 0 ? EINVAL : 0;
}

template <typename Operation>
int on_vcpu(std::uint32_t domain, std::uint32_t vcpu, Operation operation) {
  const std::lock_guard lock(xen());
  if (xen().call_error != 0) return result_of(xen().call_error);
  if (const int error = domain_error(domain)) return result_of(error);
  return result_of(vcpu < XenState::vcpu_count ? operation(xen().vcpus[vcpu]) : ENOENT);
}

template <typename Handle>
Handle* open_handle() {
  const std::lock_guard lock(xen());
  if (result_of(xen().open_error) != 0) return nullptr;
  ++xen().open_handles;
  return reinterpret_cast<Handle*>(&xen());
}

int count_down(int& count) {
  const std::lock_guard lock(xen());
  --count;
  return 0;
}

}  // namespace

xc_interface* xc_interface_open(xentoollog_logger*, xentoollog_logger*, unsigned) {
  return open_handle<xc_interface>();
}

int xc_interface_close(xc_interface*) { return count_down(xen().open_handles); }

int xc_physinfo(xc_interface*, xc_physinfo_t* info) {
  info->capabilities = xen().cpu_can_trace ? XEN_SYSCTL_PHYSCAP_vmtrace : 0;
  return 0;
}

int xc_domain_getinfolist(xc_interface*, uint32_t first, unsigned, xc_domaininfo_t* info) {
  const std::lock_guard lock(xen());
  if (first > XenState::domain || !xen().domain_exists) return 0;
  info->domain = XenState::domain;
  info->flags = xen().domain_shut_down ? XEN_DOMINF_shutdown : XEN_DOMINF_running;
  return 1;
}

int xc_vmtrace_reset_and_enable(xc_interface*, uint32_t domain, uint32_t vcpu) {
  return on_vcpu(domain, vcpu, [vcpu](XenState::Vcpu& state) {
    if (state.on) return EINVAL;
    if (vcpu == 1 && xen().second_vcpu_error != 0) return xen().second_vcpu_error;
    state.on = true;
    state.control |= trace_enable;
    state.written = 0;
    return 0;
  });
}

int xc_vmtrace_disable(xc_interface*, uint32_t domain, uint32_t vcpu) {
  return on_vcpu(domain, vcpu, [](XenState::Vcpu& state) {
    if (!state.on) return EINVAL;
    state.on = false;
    state.control &= ~trace_enable;
    return 0;
  });
}

int xc_vmtrace_output_position(xc_interface*, uint32_t domain, uint32_t vcpu, uint64_t* position) {
  return on_vcpu(domain, vcpu, [position](const XenState::Vcpu& state) {
    *position = state.written % xen().buffer_size;
    return 0;
  });
}

int xc_vmtrace_get_option(xc_interface*, uint32_t domain, uint32_t vcpu, uint64_t key,
                          uint64_t* value) {
  return on_vcpu(domain, vcpu, [=](const XenState::Vcpu& state) {
    *value = state.control;
    return key == 0x570 ? 0 : EINVAL;
  });
}

int xc_vmtrace_set_option(xc_interface*, uint32_t domain, uint32_t vcpu, uint64_t key,
                          uint64_t value) {
  return on_vcpu(domain, vcpu, [=](XenState::Vcpu& state) {
    if (key != 0x570 || (value & ~settable_bits) != 0) return EINVAL;
    xen().configured_while_on |= state.on;
    state.control = value;
    return 0;
  });
}

xenforeignmemory_handle* xenforeignmemory_open(xentoollog_logger*, unsigned) {
  return open_handle<xenforeignmemory_handle>();
}

int xenforeignmemory_close(xenforeignmemory_handle*) { return count_down(xen().open_handles); }

int xenforeignmemory_resource_size(xenforeignmemory_handle*, domid_t domain, unsigned type,
                                   unsigned, size_t* size) {
  *size = xen().buffer_size;
  return result_of(type == 2 ? domain_error(domain) : EINVAL);
}

xenforeignmemory_resource_handle* xenforeignmemory_map_resource(
    xenforeignmemory_handle*, domid_t domain, unsigned type, unsigned vcpu, unsigned long frame,
    unsigned long frame_count, void** address, int protection, int) {
  const int result = on_vcpu(domain, vcpu, [&](XenState::Vcpu& state) {
    if (type != 2 || frame != 0 || frame_count * 4096 != xen().buffer_size ||
        protection != PROT_READ || *address != nullptr)
      return EINVAL;
    *address = state.buffer.data();
    ++xen().mappings;
    return 0;
  });
  return result == 0 ? static_cast<xenforeignmemory_resource_handle*>(*address) : nullptr;
}

int xenforeignmemory_unmap_resource(xenforeignmemory_handle*, xenforeignmemory_resource_handle*) {
  return count_down(xen().mappings);
}
