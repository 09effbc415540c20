#include "capture/xen/hypervisor.h"

#include <dlfcn.h>
#include <sys/mman.h>

#include <cstring>
#include <fstream>

#include "base/fail.h"

#define __XEN_TOOLS__
extern "C" {
#include <xenctrl.h>
#include <xenforeignmemory.h>
}

namespace hwtrace::capture::xen {
namespace {

constexpr int first_minor_with_tracing = 15;
constexpr int last_minor_to_try = 40;
constexpr std::uint64_t rtit_ctl_msr = 0x570;

using Library = std::unique_ptr<void, int (*)(void*)>;

// Structures grow from one release to the next; the fields that are read here keep their places.
template <typename T>
struct WithRoom {
  T value{};
  std::array<std::uint8_t, 1024> room{};
};

// The library of the running hypervisor's release comes first; another would be refused.
std::vector<std::string> control_library_names() {
  std::vector<std::string> names;
  if (int minor = 0; std::ifstream("/sys/hypervisor/version/minor") >> minor) {
    names.push_back(fmt::format("libxenctrl.so.4.{}", minor));
  }
  for (int minor = last_minor_to_try; minor >= first_minor_with_tracing; --minor) {
    names.push_back(fmt::format("libxenctrl.so.4.{}", minor));
  }
  names.emplace_back("libxenctrl.so");
  return names;
}

Library load_library(const std::string& folder, const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    const std::string path = folder.empty() ? name : fmt::format("{}/{}", folder, name);
    if (void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) return {library, dlclose};
  }
  throw Hypervisor::Refusal(fmt::format("Xen's library {} is not installed", names.back()),
                            "in dom0, 'sudo apt-get install xen-utils'");
}

void* required_symbol(const Library& library, const char* name) {
  if (void* symbol = dlsym(library.get(), name)) return symbol;
  throw Hypervisor::Refusal(fmt::format("Xen's libraries lack {}", name), "use Xen 4.15 or later");
}

void log_nothing(xentoollog_logger*, xentoollog_level, int, const char*, const char*, va_list) {}

int error_of(int result) { return result == 0 ? 0 : errno; }

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses): `name` is declared here
#define XEN_FUNCTION(library, name) \
  decltype(&::name) name = reinterpret_cast<decltype(&::name)>(required_symbol(library, #name))
#define OPTIONAL_XEN_FUNCTION(library, name) \
  decltype(&::name) name = reinterpret_cast<decltype(&::name)>(dlsym((library).get(), #name))
// NOLINTEND(bugprone-macro-parentheses)

struct Hypervisor::Libraries {
  Library control;
  Library foreign;

  XEN_FUNCTION(control, xc_interface_open);
  XEN_FUNCTION(control, xc_interface_close);
  XEN_FUNCTION(control, xc_vmtrace_reset_and_enable);
  XEN_FUNCTION(control, xc_vmtrace_disable);
  XEN_FUNCTION(control, xc_vmtrace_output_position);
  XEN_FUNCTION(control, xc_vmtrace_get_option);
  XEN_FUNCTION(control, xc_vmtrace_set_option);
  OPTIONAL_XEN_FUNCTION(control, xc_physinfo);
  OPTIONAL_XEN_FUNCTION(control, xc_domain_getinfolist);
  XEN_FUNCTION(foreign, xenforeignmemory_open);
  XEN_FUNCTION(foreign, xenforeignmemory_close);
  XEN_FUNCTION(foreign, xenforeignmemory_resource_size);
  XEN_FUNCTION(foreign, xenforeignmemory_map_resource);
  XEN_FUNCTION(foreign, xenforeignmemory_unmap_resource);

  xentoollog_logger logger{.vmessage = log_nothing};  // else they print to standard error
  std::unique_ptr<xc_interface, decltype(xc_interface_close)> handle{nullptr, xc_interface_close};
  std::unique_ptr<xenforeignmemory_handle, decltype(xenforeignmemory_close)> memory{
      nullptr, xenforeignmemory_close};
  std::vector<xenforeignmemory_resource_handle*> mapped;
};

Hypervisor::Hypervisor(const std::string& folder)
    : xen_(new Libraries{load_library(folder, control_library_names()),
                         load_library(folder, {"libxenforeignmemory.so.1"})}) {
  xen_->handle.reset(xen_->xc_interface_open(&xen_->logger, &xen_->logger, 0));
  if (xen_->handle) xen_->memory.reset(xen_->xenforeignmemory_open(&xen_->logger, 0));
  if (xen_->memory) return;
  if (errno == EACCES || errno == EPERM) throw Refusal("only root may call Xen", "run as root");
  throw Refusal("this is not the control domain of a Xen host",
                "boot Xen, and in dom0 'sudo modprobe xen-privcmd'");
}

Hypervisor::~Hypervisor() {
  for (auto* resource : xen_->mapped)
    xen_->xenforeignmemory_unmap_resource(xen_->memory.get(), resource);
}

std::optional<bool> Hypervisor::offers_tracing() {
  WithRoom<xc_physinfo_t> host;
  if (xen_->xc_physinfo == nullptr || xen_->xc_physinfo(xen_->handle.get(), &host.value) != 0)
    return std::nullopt;
  return (host.value.capabilities & XEN_SYSCTL_PHYSCAP_vmtrace) != 0;
}

// A domain whose buffers are mapped cannot finish dying, so no call would fail for it.
bool Hypervisor::is_running(std::uint32_t domain) {
  if (xen_->xc_domain_getinfolist == nullptr) return true;
  WithRoom<xc_domaininfo_t> info;
  const int count = xen_->xc_domain_getinfolist(xen_->handle.get(), domain, 1, &info.value);
  if (count < 0) return true;
  return count == 1 && info.value.domain == domain &&
         (info.value.flags & (XEN_DOMINF_dying | XEN_DOMINF_shutdown)) == 0;
}

int Hypervisor::buffer_size(std::uint32_t domain, std::size_t& size) {
  return error_of(xen_->xenforeignmemory_resource_size(xen_->memory.get(), domain,
                                                       XENMEM_resource_vmtrace_buf, 0, &size));
}

int Hypervisor::position(std::uint32_t domain, std::uint32_t vcpu, std::uint64_t& offset) {
  return error_of(xen_->xc_vmtrace_output_position(xen_->handle.get(), domain, vcpu, &offset));
}

int Hypervisor::get_control(std::uint32_t domain, std::uint32_t vcpu, std::uint64_t& rtit_ctl) {
  return error_of(
      xen_->xc_vmtrace_get_option(xen_->handle.get(), domain, vcpu, rtit_ctl_msr, &rtit_ctl));
}

int Hypervisor::set_control(std::uint32_t domain, std::uint32_t vcpu, std::uint64_t rtit_ctl) {
  return error_of(
      xen_->xc_vmtrace_set_option(xen_->handle.get(), domain, vcpu, rtit_ctl_msr, rtit_ctl));
}

int Hypervisor::reset_and_enable(std::uint32_t domain, std::uint32_t vcpu) {
  return error_of(xen_->xc_vmtrace_reset_and_enable(xen_->handle.get(), domain, vcpu));
}

int Hypervisor::disable(std::uint32_t domain, std::uint32_t vcpu) {
  return error_of(xen_->xc_vmtrace_disable(xen_->handle.get(), domain, vcpu));
}

Bytes Hypervisor::map_buffer(std::uint32_t domain, std::uint32_t vcpu, std::size_t size) {
  void* address = nullptr;
  auto* resource =
      xen_->xenforeignmemory_map_resource(xen_->memory.get(), domain, XENMEM_resource_vmtrace_buf,
                                          vcpu, 0, size >> XC_PAGE_SHIFT, &address, PROT_READ, 0);
  if (resource == nullptr) fail_errno("cannot map the trace buffer of vCPU {}", vcpu);
  xen_->mapped.push_back(resource);
  return {static_cast<const std::uint8_t*>(address), size};
}

}  // namespace hwtrace::capture::xen
