#include "capture/ptrace/injector.h"

#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <algorithm>
#include <cstring>
#include <optional>
#include <tuple>
#include <vector>

#include "base/bytes.h"
#include "base/fail.h"

namespace hwtrace::capture {

Injector::Injector(const Tracee& tracee, Address syscall_at, Address spare)
    : tracee_(tracee),
      syscall_at_(syscall_at),
      registers_(tracee.registers()),
      blocked_signals_(tracee.blocked_signals()) {
  if (spare != 0) write_way_back(spare);
  tracee.set_blocked_signals(~std::uint64_t{0});
}

Injector::~Injector() {
  try {
    tracee_.set_blocked_signals(blocked_signals_);
    tracee_.set_registers(registers_);
    for (std::size_t at = 0; spare_ != 0 && at < spare_size; at += 8) tracee_.poke(spare_ + at, 0);
    // Only on its way out of such a stop does the kernel restart an interrupted system call.
    if (!gone_) tracee_.interrupt();
  } catch (...) {
    // It was killed.
  }
}

// A SYSCALL for call(), followed by code that does the destructor's work, and changes no flag.
void Injector::write_way_back(Address spare) {
  constexpr std::size_t mask_at = spare_size - 8;
  std::vector<std::uint8_t> code;
  const auto add = [&](std::initializer_list<std::uint8_t> opcode,
                       std::optional<std::uint64_t> word = {}) {
    code.insert(code.end(), opcode);
    if (word) std::ranges::copy(bytes_of(*word), std::back_inserter(code));
  };
  const auto set = [&](unsigned number, std::uint64_t value) {
    add({std::uint8_t(0x48 | number >> 3), std::uint8_t(0xb8 | (number & 7))}, value);
  };
  enum : unsigned { rax = 0, rcx, rdx, rsi = 6, rdi, r8, r9, r10, r11 };
  add({0x0f, 0x05});
  set(rax, SYS_rt_sigprocmask);
  set(rdi, SIG_SETMASK);
  set(rsi, spare + mask_at);
  set(rdx, 0);
  set(r10, sizeof blocked_signals_);
  add({0x0f, 0x05});
  const Registers& own = registers_;
  const bool restarts = own.restarts_syscall();
  set(rax, restarts ? own.orig_rax : own.rax);
  const std::array<std::pair<unsigned, std::uint64_t>, 8> others = {{{rcx, own.rcx},
                                                                     {rdx, own.rdx},
                                                                     {rsi, own.rsi},
                                                                     {rdi, own.rdi},
                                                                     {r8, own.r8},
                                                                     {r9, own.r9},
                                                                     {r10, own.r10},
                                                                     {r11, own.r11}}};
  for (const auto& [number, value] : others) set(number, value);
  add({0xff, 0x25, 0, 0, 0, 0}, own.rip - (restarts ? syscall_size : 0));  // jmp [rip]
  code.resize(mask_at);
  add({}, blocked_signals_);

  for (std::size_t at = 0; at < spare_size; at += 8) {
    if (!tracee_.poke(spare + at, load<std::uint64_t>(&code[at]))) return;
  }
  spare_ = syscall_at_ = spare;
  Registers waiting = own;
  waiting.rip = spare + syscall_size;
  waiting.orig_rax = -1;
  tracee_.set_registers(waiting);
}

std::int64_t Injector::call(long number, const std::array<std::uint64_t, 6>& arguments) {
  Registers registers = registers_;
  registers.rip = syscall_at_;
  registers.orig_rax = -1;
  registers.rax = number;
  std::tie(registers.rdi, registers.rsi, registers.rdx, registers.r10, registers.r8, registers.r9) =
      std::tuple_cat(arguments);
  tracee_.set_registers(registers);
  run_to_syscall_stop();
  run_to_syscall_stop();
  siginfo_t report{};
  waitid(P_PID, tid(), &report, WSTOPPED | WNOHANG | __WALL);  // the thread may stay here for long
  return static_cast<std::int64_t>(tracee_.registers().rax);
}

void Injector::run_to_syscall_stop() {
  for (int signal = 0;;) {
    tracee_.run_to_syscall(signal);
    // The report stays, since one of an exit is for the Tracer. Resuming the thread drops it.
    siginfo_t report{};
    while (waitid(P_PID, tid(), &report, WSTOPPED | WEXITED | WNOWAIT | __WALL) != 0 &&
           errno == EINTR) {
    }
    const int event = report.si_status >> 8;
    gone_ = report.si_code != CLD_TRAPPED || event == PTRACE_EVENT_EXIT;
    if (gone_) throw TraceeGone{};
    if (report.si_status == syscall_stop) return;
    signal = event == 0 ? report.si_status : 0;
    if (signal != 0 && signal != SIGSTOP) {
      fail("it got SIG{} for a system call that tracing needs", sigabbrev_np(signal));
    }
  }
}

}  // namespace hwtrace::capture
