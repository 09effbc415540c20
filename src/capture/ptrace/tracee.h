#pragma once

#include <sys/types.h>
#include <sys/user.h>

#include <csignal>

#include "hwtrace/types.h"

namespace hwtrace::capture {

inline constexpr Address syscall_size = 2;
inline constexpr std::uint16_t syscall_opcode = 0x050f;
inline constexpr std::uint64_t trap_flag = 0x100;

struct Registers : user_regs_struct {
  // In a system call, or on the way out of one.
  bool in_syscall() const { return static_cast<std::int64_t>(orig_rax) >= 0; }
  // Unless a handler runs first, the kernel will go back to the system call before `rip`.
  bool restarts_syscall() const;
  bool runs_64_bit_code() const { return cs == 0x33; }
};

// The thread was killed while it was stopped. waitpid() has yet to report that.
struct TraceeGone {};

// The ptrace requests for one thread. All but interrupt() need it stopped, and throw TraceeGone.
class Tracee {
 public:
  static const long usual_options;

  explicit Tracee(pid_t tid) : tid_(tid) {}

  pid_t tid() const { return tid_; }

  // Attaches without a stop, and follows children. Returns 0 or errno.
  int seize() const;
  // Makes it stop soon; if it is stopped now, before it runs its next instruction.
  void interrupt() const;
  void detach() const;
  void set_options(long options) const;

  void run(int signal = 0) const;
  void run_to_syscall(int signal = 0) const;  // its entry or its exit
  void step() const;
  void stay_stopped() const;  // until SIGCONT

  Registers registers() const;
  void set_registers(const Registers& registers) const;
  siginfo_t signal_info() const;
  void set_signal_info(const siginfo_t& info) const;
  std::uint64_t blocked_signals() const;
  void set_blocked_signals(std::uint64_t mask) const;
  bool has_tracer_trap_pending() const;  // of a step or a hardware breakpoint
  std::uint64_t event_message() const;
  struct Rseq {
    Address area = 0;  // 0 if it has registered none
    std::uint32_t signature = 0;
  };
  Rseq rseq() const;

  bool poke(Address address, std::uint64_t word) const;

 private:
  pid_t tid_;
};

// The kernel resets the handler of a trap that it finds blocked, so a tracer that causes traps
// unblocks SIGTRAP while the thread runs, and must stop it before any system call.
class TrapUnblocker {
 public:
  void unblock(const Tracee& tracee);
  void restore(const Tracee& tracee);

 private:
  std::uint64_t program_mask_ = 0;
};

// The parts of a status from waitpid().
constexpr int ptrace_event_of(int status) { return status >> 16; }
inline constexpr int syscall_stop = SIGTRAP | 0x80;

}  // namespace hwtrace::capture
