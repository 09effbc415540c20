#pragma once

#include "capture/ptrace/thread_trace.h"
#include "x86/instruction.h"

namespace hwtrace::capture {

// Such an instruction, when it is stepped, pushes the tracer's trap flag too.
bool is_pushf(Bytes instruction);

// Runs a stopped thread for one instruction of its own code, and traces that instruction.
class Stepper {
 public:
  // Looks at the next instruction. Returns whether it is a SYSCALL.
  bool prepare(Process& process, ThreadTrace& trace, const Registers& registers);
  void resume(const Tracee& tracee);

  bool awaits_trap() const { return phase_ == Phase::stepping; }
  // After such a step the kernel takes its own trap flag for the program's, until stepping ends.
  bool loads_flags() const { return loads_flags_; }
  bool in_kernel() const { return phase_ == Phase::in_kernel; }
  std::uint64_t syscall_number() const { return syscall_number_; }

  // The thread has stopped again, at the entry of its system call.
  void entered_kernel(ThreadTrace& trace, const Registers& registers);
  // It has stopped anywhere else. `trapped`: because the step is done.
  void stopped(const Tracee& tracee, Process& process, ThreadTrace& trace, Registers& registers,
               bool trapped);
  // It is in a system call that another Stepper began, or none.
  void adopt_syscall(std::uint64_t number);

 private:
  enum class Phase : std::uint8_t { idle, stepping, entering_kernel, in_kernel };

  void retire(ThreadTrace& trace, Address to) const;

  Phase phase_ = Phase::idle;
  Address pc_ = 0;
  x86::Instruction instruction_;
  bool pushes_flags_ = false;
  bool loads_flags_ = false;
  bool calls_kernel_ = false;
  bool is_syscall_ = false;
  std::uint64_t syscall_number_ = 0;
  std::optional<std::uint64_t> own_mask_;  // while SIGTRAP is unblocked for a step
};

}  // namespace hwtrace::capture
