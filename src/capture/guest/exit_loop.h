#pragma once

#include <functional>

#include "base/unique_fd.h"
#include "hwtrace/types.h"

namespace hwtrace::capture::guest {

// A KVM guest of a few instructions, in this process. It leaves by port I/O `exit_count` times,
// and runs one conditional branch after each.
class ExitLoop {
 public:
  static constexpr unsigned exit_count = 4096;

  // Throws, with the cause, if KVM is not usable. `traces_itself` needs KVM's Host/Guest mode.
  explicit ExitLoop(bool traces_itself = false);
  ExitLoop(const ExitLoop&) = delete;
  ExitLoop& operator=(const ExitLoop&) = delete;
  ~ExitLoop();

  // Runs the guest to its end on this thread, and calls `on_exit` with the number of each exit.
  void run(const std::function<void(unsigned)>& on_exit);
  // The guest's own buffer.
  Bytes guest_trace() const;

 private:
  void give_host_cpuid(int kvm) const;

  UniqueFd machine_;
  UniqueFd vcpu_;
  std::span<std::uint8_t> memory_;
  std::span<std::uint8_t> run_area_;
};

}  // namespace hwtrace::capture::guest
