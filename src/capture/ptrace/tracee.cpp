#include "capture/ptrace/tracee.h"

#include <sys/ptrace.h>

#include <algorithm>
#include <array>
#include <utility>

#include "base/fail.h"

namespace hwtrace::capture {
namespace {

template <typename Where = long, typename What = long>
long ptrace_request(__ptrace_request request, pid_t tid, Where where = 0, What what = 0) {
  const long result = ::ptrace(request, tid, where, what);
  if (result >= 0) return result;
  if (errno == ESRCH) throw TraceeGone{};
  fail_errno("ptrace request {:#x} failed for thread {}", static_cast<int>(request), tid);
}

}  // namespace

bool Registers::restarts_syscall() const {
  // ERESTARTSYS, ERESTARTNOINTR, ERESTARTNOHAND and ERESTART_RESTARTBLOCK, which are private to
  // the kernel's include/linux/errno.h.
  const std::uint64_t error = -rax;
  return in_syscall() && ((error >= 512 && error <= 514) || error == 516);
}

const long Tracee::usual_options = PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACECLONE |
                                   PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK | PTRACE_O_TRACEEXEC |
                                   PTRACE_O_TRACEEXIT;

int Tracee::seize() const {
  return ::ptrace(PTRACE_SEIZE, tid_, 0L, usual_options) == 0 ? 0 : errno;
}

void Tracee::set_options(long options) const {
  ptrace_request(PTRACE_SETOPTIONS, tid_, 0L, options);
}

void Tracee::interrupt() const { ::ptrace(PTRACE_INTERRUPT, tid_, 0L, 0L); }
void Tracee::detach() const { ptrace_request(PTRACE_DETACH, tid_); }

void Tracee::run(int signal) const { ptrace_request(PTRACE_CONT, tid_, 0L, long{signal}); }

void Tracee::run_to_syscall(int signal) const {
  ptrace_request(PTRACE_SYSCALL, tid_, 0L, long{signal});
}

void Tracee::step() const { ptrace_request(PTRACE_SINGLESTEP, tid_); }
void Tracee::stay_stopped() const { ptrace_request(PTRACE_LISTEN, tid_); }

Registers Tracee::registers() const {
  Registers registers{};
  ptrace_request(PTRACE_GETREGS, tid_, 0L, &registers);
  return registers;
}

void Tracee::set_registers(const Registers& registers) const {
  ptrace_request(PTRACE_SETREGS, tid_, 0L, &registers);
}

siginfo_t Tracee::signal_info() const {
  siginfo_t info{};
  ptrace_request(PTRACE_GETSIGINFO, tid_, 0L, &info);
  return info;
}

void Tracee::set_signal_info(const siginfo_t& info) const {
  ptrace_request(PTRACE_SETSIGINFO, tid_, 0L, &info);
}

std::uint64_t Tracee::blocked_signals() const {
  std::uint64_t mask = 0;
  ptrace_request(PTRACE_GETSIGMASK, tid_, sizeof mask, &mask);
  return mask;
}

void Tracee::set_blocked_signals(std::uint64_t mask) const {
  ptrace_request(PTRACE_SETSIGMASK, tid_, sizeof mask, &mask);
}

bool Tracee::has_tracer_trap_pending() const {
  std::array<siginfo_t, 64> queue{};
  const __ptrace_peeksiginfo_args range{.off = 0, .flags = 0, .nr = queue.size()};
  const long count = ptrace_request(PTRACE_PEEKSIGINFO, tid_, &range, queue.data());
  return std::any_of(queue.begin(), queue.begin() + count, [](const siginfo_t& info) {
    return info.si_signo == SIGTRAP && (info.si_code == TRAP_TRACE || info.si_code == TRAP_HWBKPT);
  });
}

std::uint64_t Tracee::event_message() const {
  std::uint64_t message = 0;
  ptrace_request(PTRACE_GETEVENTMSG, tid_, 0L, &message);
  return message;
}

Tracee::Rseq Tracee::rseq() const {
  __ptrace_rseq_configuration configuration{};
  ::ptrace(PTRACE_GET_RSEQ_CONFIGURATION, tid_, sizeof configuration, &configuration);
  return {configuration.rseq_abi_pointer, configuration.signature};
}

bool Tracee::poke(Address address, std::uint64_t word) const {
  return ::ptrace(PTRACE_POKEDATA, tid_, address, word) == 0;
}

void TrapUnblocker::unblock(const Tracee& tracee) {
  constexpr std::uint64_t sigtrap_bit = std::uint64_t{1} << (SIGTRAP - 1);
  const std::uint64_t mask = tracee.blocked_signals();
  if (!(mask & sigtrap_bit)) return;
  tracee.set_blocked_signals(mask & ~sigtrap_bit);
  program_mask_ = mask;
}

void TrapUnblocker::restore(const Tracee& tracee) {
  if (program_mask_ != 0) tracee.set_blocked_signals(std::exchange(program_mask_, 0));
}

}  // namespace hwtrace::capture
