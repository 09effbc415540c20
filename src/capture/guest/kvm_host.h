#pragma once

#include <optional>
#include <string>
#include <vector>

#include "hwtrace/types.h"
#include "pt/vmx.h"

// What a Linux host says of KVM and of its guests.
namespace hwtrace::capture::guest {

struct HostPaths {
  std::string proc = "/proc";
  std::string sys = "/sys";
};

pt::KvmMode kvm_mode(const HostPaths& paths = {});
// The mode's name, and what it lets the host trace.
std::string describe(pt::KvmMode mode);

// The guest's time stamp counter is the host's times `ratio` / 2^`fraction_bits`, plus `offset`.
struct GuestClock {
  std::int64_t offset = 0;
  std::uint64_t ratio = 1;
  unsigned fraction_bits = 0;

  Ticks to_host(Ticks guest) const {
    return static_cast<Ticks>((static_cast<__uint128_t>(guest - offset) << fraction_bits) / ratio);
  }
};

struct VcpuThread {
  std::int32_t vcpu = 0;
  std::int32_t tid = 0;
  std::optional<GuestClock> clock;  // none if debugfs cannot be read
};

// By ascending vCPU. Throws, with the cause, if `pid` runs no KVM guest or they cannot be found.
std::vector<VcpuThread> find_vcpus(std::int32_t pid, const HostPaths& paths = {});

}  // namespace hwtrace::capture::guest
