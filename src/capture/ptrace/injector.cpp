#include "capture/ptrace/injector.h"

#include <sys/ptrace.h>
#include <sys/wait.h>

#include <algorithm>
#include <cstring>
#include <tuple>

#include "base/bytes.h"
#include "base/fail.h"
#include "capture/process.h"

namespace hwtrace::capture {

Address find_syscall(const Tracee& tracee) {
  constexpr std::size_t searched = 1 << 20;
  const UniqueFd memory = tracee.open_memory();
  std::vector<MemoryRegion> regions = memory_regions(tracee.tid());
  std::partition(regions.begin(), regions.end(),
                 [](const MemoryRegion& region) { return region.path == "[vdso]"; });
  for (const MemoryRegion& region : regions) {
    if (!region.executable || region.writable || region.shared) continue;
    const auto code =
        read_memory(memory, region.start, std::min(searched, region.end - region.start));
    const std::size_t at = as_text(code).find("\x0f\x05");
    if (at != std::string_view::npos) return region.start + at;
  }
  fail("its code has no system call instruction that can be read");
}

Injector::Injector(const Tracee& tracee)
    : tracee_(tracee),
      syscall_at_(find_syscall(tracee)),
      registers_(tracee.registers()),
      blocked_signals_(tracee.blocked_signals()) {
  tracee.promise_registers(&registers_);
  tracee.set_blocked_signals(~std::uint64_t{0});
}

Injector::~Injector() {
  if (gone_) return;
  try {
    tracee_.set_blocked_signals(blocked_signals_);
    tracee_.set_registers(registers_);
    tracee_.promise_registers(nullptr);
    // Only on its way out of such a stop does the kernel restart an interrupted system call.
    tracee_.interrupt();
  } catch (...) {
    // It was killed.
  }
}

Address Injector::pass(Bytes bytes) const {
  for (std::size_t at = 0; at < bytes.size(); at += 8) {
    std::uint64_t word = 0;
    std::memcpy(&word, &bytes[at], std::min<std::size_t>(8, bytes.size() - at));
    tracee_.poke(scratch() + at, word);
  }
  return scratch();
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
  return static_cast<std::int64_t>(tracee_.registers().rax);
}

void Injector::run_to_syscall_stop() {
  for (int signal = 0;;) {
    tracee_.run_to_syscall(signal);
    // The report of an exit is for the Tracer.
    const int status = tracee_.wait(true);
    const int event = ptrace_event_of(status);
    gone_ = !WIFSTOPPED(status) || event == PTRACE_EVENT_EXIT || event == PTRACE_EVENT_EXEC;
    if (gone_) throw TraceeGone{};
    tracee_.wait();
    if (WSTOPSIG(status) == syscall_stop) return;
    signal = event == 0 ? WSTOPSIG(status) : 0;
    if (signal != 0 && signal != SIGSTOP) {
      fail("it got SIG{} for a system call that tracing needs", sigabbrev_np(signal));
    }
  }
}

}  // namespace hwtrace::capture
