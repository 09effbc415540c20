#pragma once

#include <array>

#include "capture/ptrace/tracee.h"

namespace hwtrace::capture {

// Makes a stopped thread run system calls for the recorder, and then puts its state back. The
// thread stops once more before it runs any instruction of its own.
class Injector {
 public:
  // `syscall_at` is the address of any SYSCALL instruction in its process. `spare` is that of
  // `spare_size` executable zeros that nothing uses; with them the thread survives this process
  // dying in the middle.
  static constexpr std::size_t spare_size = 256;
  Injector(const Tracee& tracee, Address syscall_at, Address spare = 0);
  Injector(const Injector&) = delete;
  Injector& operator=(const Injector&) = delete;
  ~Injector();

  pid_t tid() const { return tracee_.tid(); }
  Address syscall_at() const { return syscall_at_; }

  // Returns the result, or minus errno.
  std::int64_t call(long number, const std::array<std::uint64_t, 6>& arguments);

 private:
  void write_way_back(Address spare);
  void run_to_syscall_stop();

  const Tracee& tracee_;
  Address syscall_at_;
  Address spare_ = 0;
  Registers registers_;
  std::uint64_t blocked_signals_;
  bool gone_ = false;
};

}  // namespace hwtrace::capture
