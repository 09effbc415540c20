#pragma once

#include <memory>
#include <optional>
#include <string>

#include "hwtrace/source.h"

namespace hwtrace::capture::xen {

// Xen, through the host's own libraries, since their calls change with each of its releases.
// The functions that return an int return 0 or an errno.
class Hypervisor {
 public:
  struct Refusal : Error {
    Refusal(const std::string& cause, std::string remedy) : Error(cause), fix(std::move(remedy)) {}
    std::string fix;
  };

  // Looks for the libraries in `folder`, or if that is empty where the dynamic loader does.
  // Throws a Refusal if they are missing or no Xen answers.
  explicit Hypervisor(const std::string& folder);
  ~Hypervisor();

  // None if the library cannot tell.
  std::optional<bool> offers_tracing();
  // False once the domain has shut down or is being destroyed.
  bool is_running(std::uint32_t domain);

  int buffer_size(std::uint32_t domain, std::size_t& size);
  int position(std::uint32_t domain, std::uint32_t vcpu, std::uint64_t& offset);
  int get_control(std::uint32_t domain, std::uint32_t vcpu, std::uint64_t& rtit_ctl);
  int set_control(std::uint32_t domain, std::uint32_t vcpu, std::uint64_t rtit_ctl);
  int reset_and_enable(std::uint32_t domain, std::uint32_t vcpu);
  int disable(std::uint32_t domain, std::uint32_t vcpu);
  // Read-only, until this is destroyed.
  Bytes map_buffer(std::uint32_t domain, std::uint32_t vcpu, std::size_t size);

 private:
  struct Libraries;
  std::unique_ptr<Libraries> xen_;
};

}  // namespace hwtrace::capture::xen
