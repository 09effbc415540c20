#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <thread>

namespace hwtrace::test {

// The hypervisor behind the stand-in libraries. It is in shared memory, so it outlives a client.
struct XenState {
  static constexpr std::uint32_t domain = 5;
  static constexpr std::uint32_t vcpu_count = 2;
  static constexpr std::size_t max_buffer_size = 64 << 10;

  struct Vcpu {
    bool on = false;
    std::uint64_t control = 0;
    std::uint64_t written = 0;
    std::array<std::uint8_t, max_buffer_size> buffer{};
  };

  void lock() {
    while (busy.exchange(true)) std::this_thread::yield();
  }
  void unlock() { busy = false; }

  std::atomic<bool> busy = false;
  int open_error = 0;
  int call_error = 0;         // for every vmtrace call
  int second_vcpu_error = 0;  // for enabling it
  bool cpu_can_trace = true;
  bool domain_exists = true;
  bool domain_shut_down = false;
  std::size_t buffer_size = 0;
  int open_handles = 0;
  int mappings = 0;
  bool configured_while_on = false;
  std::array<Vcpu, vcpu_count> vcpus;
};

}  // namespace hwtrace::test
