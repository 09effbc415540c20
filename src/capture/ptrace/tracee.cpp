#include "capture/ptrace/tracee.h"

#include <elf.h>
#include <linux/sched.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <utility>

#include "base/bytes.h"
#include "base/fail.h"
#include "capture/process.h"
#include "capture/ptrace/guardian_link.h"

namespace hwtrace::capture {
namespace {

using RequestKind = GuardianRequest::Kind;

template <typename Where = long, typename What = long>
long request_directly(__ptrace_request operation, pid_t tid, Where where = 0, What what = 0) {
  const long result = ::ptrace(operation, tid, where, what);
  if (result >= 0) return result;
  if (errno == ESRCH) throw TraceeGone{};
  fail_errno("ptrace request {:#x} failed for thread {}", static_cast<int>(operation), tid);
}

void command_thread(__ptrace_request operation, pid_t tid, std::uint64_t what = 0) {
  if (GuardianLink* const link = GuardianLink::current()) {
    return link->tell({.operation = operation, .tid = tid, .what = what});
  }
  request_directly(operation, tid, 0L, what);
}

void command_if_alive(__ptrace_request operation, pid_t tid) {
  try {
    command_thread(operation, tid);
  } catch (const TraceeGone&) {
    // Its exit is reported next.
  }
}

// Returns 0 or errno.
int try_request(__ptrace_request operation, pid_t tid, std::uint64_t where, std::uint64_t what) {
  if (GuardianLink* const link = GuardianLink::current()) {
    return link->ask({.operation = operation, .tid = tid, .where = where, .what = what});
  }
  return ::ptrace(operation, tid, where, what) == 0 ? 0 : errno;
}

constexpr std::size_t debug_control = 7;

bool set_debug_register(pid_t tid, std::size_t number, std::uint64_t value) {
  return ::ptrace(PTRACE_POKEUSER, tid, offsetof(user, u_debugreg) + 8 * number, value) == 0;
}

// A guardian has sent these values along with the stop. Some requests take their size.
template <typename T>
T get_of_thread(__ptrace_request operation, pid_t tid, T GuardianMessage::* known) {
  if (GuardianLink* const link = GuardianLink::current()) return link->stop_of(tid).*known;
  T value{};
  request_directly(operation, tid, sizeof value, &value);
  return value;
}

template <typename T>
void set_of_thread(__ptrace_request operation, pid_t tid, T GuardianMessage::* known,
                   const T& value) {
  if (GuardianLink* const link = GuardianLink::current()) {
    link->stop_of(tid).*known = value;
    return link->tell({.operation = operation, .tid = tid, .where = sizeof value}, bytes_of(value));
  }
  request_directly(operation, tid, sizeof value, &value);
}

}  // namespace

bool is_birth(int event) {
  return event == PTRACE_EVENT_CLONE || event == PTRACE_EVENT_FORK || event == PTRACE_EVENT_VFORK;
}

bool Registers::was_interrupted() const {
  return in_syscall() && -rax == EINTR && orig_rax != SYS_close;
}

bool Registers::restarts_syscall() const {
  // ERESTARTSYS, ERESTARTNOINTR, ERESTARTNOHAND and ERESTART_RESTARTBLOCK, which are private to
  // the kernel's include/linux/errno.h.
  const std::uint64_t error = -rax;
  return in_syscall() && ((error >= 512 && error <= 514) || error == 516);
}

const long Tracee::usual_options = PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACECLONE |
                                   PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK | PTRACE_O_TRACEEXEC |
                                   PTRACE_O_TRACEEXIT;

int Tracee::seize() const { return try_request(PTRACE_SEIZE, tid_, 0, usual_options); }
void Tracee::set_options(long options) const { command_thread(PTRACE_SETOPTIONS, tid_, options); }

void Tracee::interrupt() const { command_if_alive(PTRACE_INTERRUPT, tid_); }
void Tracee::interrupt_at_once() const { try_request(PTRACE_INTERRUPT, tid_, 0, 0); }
void Tracee::detach() const { command_if_alive(PTRACE_DETACH, tid_); }

int Tracee::wait(bool keep) const {
  if (GuardianLink* const link = GuardianLink::current()) return link->next_of(tid_, keep);
  siginfo_t report{};
  const int options = WSTOPPED | WEXITED | __WALL | (keep ? WNOWAIT : 0);
  TEMP_FAILURE_RETRY(waitid(P_PID, tid_, &report, options));
  if (report.si_code == CLD_TRAPPED) return W_STOPCODE(report.si_status);
  return report.si_code == CLD_EXITED ? W_EXITCODE(report.si_status, 0) : report.si_status;
}

void Tracee::run(int signal) const { command_thread(PTRACE_CONT, tid_, signal); }
void Tracee::run_to_syscall(int signal) const { command_thread(PTRACE_SYSCALL, tid_, signal); }
void Tracee::step() const { command_thread(PTRACE_SINGLESTEP, tid_); }
void Tracee::stay_stopped() const { command_thread(PTRACE_LISTEN, tid_); }

Registers Tracee::registers() const {
  return get_of_thread(PTRACE_GETREGS, tid_, &GuardianMessage::registers);
}

void Tracee::set_registers(const Registers& registers) const {
  set_of_thread(PTRACE_SETREGS, tid_, &GuardianMessage::registers, registers);
}

siginfo_t Tracee::signal_info() const {
  return get_of_thread(PTRACE_GETSIGINFO, tid_, &GuardianMessage::signal);
}

void Tracee::set_signal_info(const siginfo_t& info) const {
  set_of_thread(PTRACE_SETSIGINFO, tid_, &GuardianMessage::signal, info);
}

std::uint64_t Tracee::blocked_signals() const {
  return get_of_thread(PTRACE_GETSIGMASK, tid_, &GuardianMessage::blocked_signals);
}

void Tracee::set_blocked_signals(std::uint64_t mask) const {
  set_of_thread(PTRACE_SETSIGMASK, tid_, &GuardianMessage::blocked_signals, mask);
}

void Tracee::correct_blocked_signals(std::uint64_t mask) const {
  if (GuardianLink* const link = GuardianLink::current()) {
    link->tell({.kind = RequestKind::correct_blocked_signals, .tid = tid_, .what = mask});
  }
  set_blocked_signals(mask);
}

void Tracee::move_fault(Address from, Address to) const {
  siginfo_t info = signal_info();
  const bool names_instruction =
      info.si_signo == SIGILL || info.si_signo == SIGFPE || info.si_signo == SIGTRAP;
  if (!names_instruction || info.si_code <= 0 || Address(info.si_addr) != from) return;
  info.si_addr = reinterpret_cast<void*>(to);
  set_signal_info(info);
}

bool Tracee::has_tracer_trap_pending() const {
  if (GuardianLink* const link = GuardianLink::current()) return link->stop_of(tid_).trap_pending;
  std::array<siginfo_t, 64> queue{};
  const __ptrace_peeksiginfo_args range{.off = 0, .flags = 0, .nr = queue.size()};
  const long count = request_directly(PTRACE_PEEKSIGINFO, tid_, &range, queue.data());
  return std::any_of(queue.begin(), queue.begin() + count, [](const siginfo_t& info) {
    return info.si_signo == SIGTRAP &&
           (info.si_code == TRAP_TRACE || info.si_code == TRAP_HWBKPT || info.si_code == SI_KERNEL);
  });
}

std::uint64_t Tracee::event_message() const {
  return get_of_thread(PTRACE_GETEVENTMSG, tid_, &GuardianMessage::event_message);
}

std::uint64_t Tracee::clone_flags() const {
  const Registers call = registers();
  if (call.orig_rax == SYS_clone3) return read_value<std::uint64_t>(open_memory(), call.rdi);
  return call.orig_rax == SYS_clone ? call.rdi : call.orig_rax == SYS_vfork ? CLONE_VM : 0;
}

Tracee::Rseq Tracee::rseq() const {
  if (GuardianLink* const link = GuardianLink::current()) return link->stop_of(tid_).rseq;
  __ptrace_rseq_configuration configuration{};
  ::ptrace(PTRACE_GET_RSEQ_CONFIGURATION, tid_, sizeof configuration, &configuration);
  return {configuration.rseq_abi_pointer, configuration.signature};
}

// Under Yama, only its tracer can open that of a process whose parent has gone.
UniqueFd Tracee::open_memory() const {
  UniqueFd memory = capture::open_memory(tid_);
  GuardianLink* const link = GuardianLink::current();
  if (memory || !link) return memory;
  link->ask({.kind = RequestKind::open_memory, .tid = tid_});
  return link->take_descriptor();
}

std::uint64_t Tracee::auxiliary_value(std::uint64_t type) const {
  std::ifstream vector(fmt::format("/proc/{}/auxv", tid_), std::ios::binary);
  for (Elf64_auxv_t entry{}; vector.read(reinterpret_cast<char*>(&entry), sizeof entry);) {
    if (entry.a_type == type) return entry.a_un.a_val;
  }
  return 0;
}

bool Tracee::poke(Address address, std::uint64_t word) const {
  return try_request(PTRACE_POKEDATA, tid_, address, word) == 0;
}

bool Tracee::set_breakpoints(std::span<const Address> addresses) const {
  if (GuardianLink* const link = GuardianLink::current()) {
    const Bytes list(reinterpret_cast<const std::uint8_t*>(addresses.data()),
                     addresses.size_bytes());
    return link->ask({.kind = RequestKind::set_breakpoints, .tid = tid_}, list) == 0;
  }
  clear_breakpoints();
  std::uint64_t enabled = 0;
  for (std::size_t i = 0; i < addresses.size(); ++i) {
    if (!set_debug_register(tid_, i, addresses[i])) return false;
    enabled |= 1 << 2 * i;
  }
  return set_debug_register(tid_, debug_control, enabled);
}

void Tracee::clear_breakpoints() const {
  if (GuardianLink* const link = GuardianLink::current()) {
    return link->tell({.kind = RequestKind::set_breakpoints, .tid = tid_});
  }
  set_debug_register(tid_, debug_control, 0);
}

void Tracee::promise_registers(const Registers* registers) const {
  if (GuardianLink* const link = GuardianLink::current()) {
    link->tell({.kind = RequestKind::promise_registers, .tid = tid_},
               registers ? bytes_of(*registers) : Bytes());
  }
}

bool Tracee::cover(Address start, std::size_t size) const {
  GuardianLink* const link = GuardianLink::current();
  return link &&
         link->ask({.kind = RequestKind::cover, .tid = tid_, .where = start, .what = size}) == 0;
}

void Tracee::uncover() const {
  if (GuardianLink* const link = GuardianLink::current()) {
    link->ask({.kind = RequestKind::uncover, .tid = tid_});
  }
}

}  // namespace hwtrace::capture
