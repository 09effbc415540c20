#pragma once

#include <array>

#include "capture/ptrace/tracee.h"

namespace hwtrace::capture {

// Makes a stopped thread run system calls for the recorder, and then puts its state back. The
// thread stops once more before it runs any instruction of its own.
class Injector {
 public:
  // Throws if its process has no SYSCALL instruction.
  explicit Injector(const Tracee& tracee);
  Injector(const Injector&) = delete;
  Injector& operator=(const Injector&) = delete;
  ~Injector();

  pid_t tid() const { return tracee_.tid(); }

  // Returns the result, or minus errno.
  std::int64_t call(long number, const std::array<std::uint64_t, 6>& arguments);
  // Where a call may take or leave up to 128 bytes: on the stack, below all that the program uses.
  Address scratch() const { return (registers_.rsp - 256) & -8; }
  // Writes there, and returns that address.
  Address pass(Bytes bytes) const;

 private:
  void run_to_syscall_stop();

  const Tracee& tracee_;
  Address syscall_at_;
  Registers registers_;
  std::uint64_t blocked_signals_;
  bool gone_ = false;
};

// The address of a SYSCALL instruction in the thread's process, or throws.
Address find_syscall(const Tracee& tracee);

}  // namespace hwtrace::capture
