#pragma once

#include <sys/types.h>
#include <sys/user.h>

#include <csignal>

#include "base/unique_fd.h"
#include "hwtrace/types.h"

namespace hwtrace::capture {

inline constexpr Address syscall_size = 2;
inline constexpr std::uint16_t syscall_opcode = 0x050f;
inline constexpr std::uint64_t trap_flag = 0x100;

constexpr std::uint64_t signal_bit(int signal) { return std::uint64_t{1} << (signal - 1); }

struct Registers : user_regs_struct {
  // In a system call, or on the way out of one.
  bool in_syscall() const { return static_cast<std::int64_t>(orig_rax) >= 0; }
  // Unless a handler runs first, the kernel will go back to the system call before `rip`.
  bool restarts_syscall() const;
  // A few system calls fail with EINTR after any stop, even one that the program would never have
  // seen untraced: an attach, or a signal that it ignores. They can be restarted instead.
  bool was_interrupted() const;
  void restart_unless_handled() { rax = -514; }  // ERESTARTNOHAND
  bool runs_64_bit_code() const { return cs == 0x33; }
};

// The thread was killed while it was stopped. waitpid() has yet to report that.
struct TraceeGone {};

// The ptrace requests for one thread, made through the GuardianLink if the caller has one. Most
// need the thread stopped, and throw TraceeGone.
class Tracee {
 public:
  static const long usual_options;
  static constexpr std::size_t most_breakpoints = 4;

  explicit Tracee(pid_t tid) : tid_(tid) {}

  pid_t tid() const { return tid_; }

  // Attaches without a stop, and follows children. Returns 0 or errno.
  int seize() const;
  // Makes it stop soon; if it is stopped now, before it runs its next instruction.
  void interrupt() const;
  // The same, but a guardian has passed the request on by the time this returns.
  void interrupt_at_once() const;
  void detach() const;
  void set_options(long options) const;

  // Waits for its next status. With `keep`, that stays to be reported.
  int wait(bool keep = false) const;

  void run(int signal = 0) const;
  void run_to_syscall(int signal = 0) const;  // its entry or its exit
  void step() const;
  void stay_stopped() const;  // until SIGCONT

  Registers registers() const;
  void set_registers(const Registers& registers) const;
  siginfo_t signal_info() const;
  void set_signal_info(const siginfo_t& info) const;
  std::uint64_t blocked_signals() const;
  void set_blocked_signals(std::uint64_t mask) const;      // for a while: a guardian undoes it
  void correct_blocked_signals(std::uint64_t mask) const;  // for good
  // Makes a signal that names the faulting instruction name another address for it.
  void move_fault(Address from, Address to) const;
  bool has_tracer_trap_pending() const;  // of a step or a breakpoint
  std::uint64_t event_message() const;
  std::uint64_t clone_flags() const;  // of the system call that it is in
  struct Rseq {
    Address area = 0;  // 0 if it has registered none
    std::uint32_t signature = 0;
  };
  Rseq rseq() const;

  UniqueFd open_memory() const;  // also while it runs
  std::uint64_t auxiliary_value(std::uint64_t type) const;
  bool poke(Address address, std::uint64_t word) const;
  // Replaces its hardware breakpoints. False if it cannot have them, and then it has none.
  bool set_breakpoints(std::span<const Address> addresses) const;
  void clear_breakpoints() const;  // also for a thread that is gone

  // These need a guardian, and do nothing without one.
  // The registers to put back if the recorder dies; null when the thread has them again.
  void promise_registers(const Registers* registers) const;
  // Makes any thread of its address space trap in this code, as at a hardware breakpoint. The first
  // cover interrupts them all, as does uncover(). Children start uncovered.
  bool cover(Address start, std::size_t size) const;
  void uncover() const;

 private:
  pid_t tid_;
};

// The parts of a status from waitpid().
constexpr int ptrace_event_of(int status) { return status >> 16; }
bool is_birth(int event);  // of a thread or a process
inline constexpr int syscall_stop = SIGTRAP | 0x80;

}  // namespace hwtrace::capture
