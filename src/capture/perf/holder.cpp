#include "capture/perf/holder.h"

#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <algorithm>

#include "base/fail.h"
#include "capture/process.h"

namespace hwtrace::capture::perf {
namespace {

constexpr int stop_at_call = SIGTRAP | 0x80;
constexpr long options_to_follow = PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACECLONE | PTRACE_O_TRACEEXIT;

// What the dynamic loader does. Any other call means that the program itself has begun.
bool is_loader_call(std::uint64_t number) {
  static constexpr std::uint64_t calls[] = {
      SYS_execve,     SYS_brk,       SYS_mmap,       SYS_munmap,   SYS_mprotect,
      SYS_openat,     SYS_close,     SYS_read,       SYS_pread64,  SYS_fstat,
      SYS_newfstatat, SYS_faccessat, SYS_readlinkat, SYS_getcwd,   SYS_uname,
#if defined(__x86_64__)
      SYS_access,     SYS_open,      SYS_stat,       SYS_readlink, SYS_arch_prctl,
#endif
  };
  return std::ranges::find(calls, number) != std::end(calls);
}

}  // namespace

Holder::~Holder() {
  leave();
  if (held_ == 0) return;
  kill(held_, SIGKILL);
  waitpid(held_, nullptr, 0);
}

void Holder::hold(Target& target) {
  const std::int32_t pid = target.pid().value_or(0);
  if (ptrace(PTRACE_SEIZE, pid, nullptr, PTRACE_O_TRACEEXEC | PTRACE_O_TRACESYSGOOD) != 0) {
    fail_errno("cannot hold the command with ptrace while its filters and triggers are placed");
  }
  target.release();
  held_ = pid;
  if (waitpid(pid, nullptr, 0) != pid) fail_errno("cannot wait for the command");
}

bool Holder::run_to_next_loader_call() {
  int signal = 0;
  for (;;) {
    int status = 0;
    ptrace(PTRACE_SYSCALL, held_, nullptr, signal);
    if (waitpid(held_, &status, 0) != held_ || !WIFSTOPPED(status)) {
      held_ = 0;
      fail("the command ended before its libraries were loaded");
    }
    const bool at_call = WSTOPSIG(status) == stop_at_call;
    signal = at_call || status >> 16 != 0 ? 0 : WSTOPSIG(status);
    __ptrace_syscall_info call{};
    if (!at_call || ptrace(PTRACE_GET_SYSCALL_INFO, held_, sizeof call, &call) < 0) continue;
    if (call.op != PTRACE_SYSCALL_INFO_ENTRY) return true;
    if (!is_loader_call(call.entry.nr)) return false;
  }
}

void Holder::let_go() {
  if (held_ != 0) ptrace(PTRACE_DETACH, std::exchange(held_, 0), nullptr, nullptr);
}

void Holder::follow(std::int32_t pid) {
  pid_ = pid;
  if (held_ != 0) {
    followed_[std::exchange(held_, 0)] = false;
    ptrace(PTRACE_SETOPTIONS, pid, nullptr, options_to_follow);
    ptrace(PTRACE_SYSCALL, pid, nullptr, nullptr);
    return;
  }
  for (bool more = true; std::exchange(more, false);) {
    for (const std::int32_t tid : threads_of(pid)) {
      if (ptrace(PTRACE_SEIZE, tid, nullptr, options_to_follow) != 0) continue;
      ptrace(PTRACE_INTERRUPT, tid, nullptr, nullptr);
      followed_[tid] = false;
      more = true;
    }
  }
  if (!follows()) fail_errno("cannot attach with ptrace to wait for the library of a trigger");
}

// The next stop is often only microseconds away.
void Holder::serve(const std::function<void()>& on_code) {
  using std::chrono::steady_clock;
  constexpr std::chrono::microseconds patience(300);
  constexpr std::chrono::milliseconds longest_turn(5);
  const auto start = steady_clock::now();
  for (auto now = start, last = start;
       follows() && now - last < patience && now - start < longest_turn;
       now = steady_clock::now()) {
    if (serve_one(on_code)) last = steady_clock::now();
  }
}

bool Holder::serve_one(const std::function<void()>& on_code) {
  siginfo_t report{};
  const int kinds = WSTOPPED | WEXITED | __WALL | __WNOTHREAD | WNOHANG;
  // The end of the process itself is for the session to see.
  if (waitid(P_ALL, 0, &report, kinds | WNOWAIT) != 0 ||
      (report.si_pid == pid_ && report.si_code != CLD_TRAPPED && report.si_code != CLD_STOPPED)) {
    followed_.clear();
    return false;
  }
  if (report.si_pid == 0) return false;
  waitid(P_PID, report.si_pid, &report, kinds);
  if (report.si_code == CLD_TRAPPED) {
    resume(report.si_pid, report.si_status, on_code);
  } else {
    followed_.erase(report.si_pid);
  }
  return true;
}

void Holder::resume(std::int32_t tid, int status, const std::function<void()>& on_code) {
  const int event = status >> 8;
  const int signal = status & 0xff;
  if (std::exchange(followed_[tid], false)) on_code();
  if (unsigned long child = 0; event == PTRACE_EVENT_CLONE &&
                               ptrace(PTRACE_GETEVENTMSG, tid, nullptr, &child) == 0 &&
                               status_field(child, "TracerPid") == std::to_string(gettid())) {
    followed_.try_emplace(child);
  }
  __ptrace_syscall_info call{};
  if (signal == stop_at_call && ptrace(PTRACE_GET_SYSCALL_INFO, tid, sizeof call, &call) > 0 &&
      call.op == PTRACE_SYSCALL_INFO_ENTRY) {
    followed_[tid] = call.entry.nr == SYS_mmap && (call.entry.args[2] & PROT_EXEC) != 0;
    // The next program may be setuid.
    if (call.entry.nr == SYS_execve || call.entry.nr == SYS_execveat) begin_leaving();
  }
  const long passed = event == 0 && signal != stop_at_call ? signal : 0;
  if (leaving_ || event == PTRACE_EVENT_EXIT) {
    ptrace(PTRACE_DETACH, tid, nullptr, passed);
    followed_.erase(tid);
  } else if (event == PTRACE_EVENT_STOP && signal != SIGTRAP) {
    ptrace(PTRACE_LISTEN, tid, nullptr, nullptr);
    if (tid == pid_ && signal != SIGSTOP && !recorder_.options().pid) {
      recorder_.target_suspended(signal);
    }
  } else {
    ptrace(PTRACE_SYSCALL, tid, nullptr, passed);
  }
}

void Holder::begin_leaving() {
  leaving_ = true;
  for (const auto& [tid, maps_code] : followed_) ptrace(PTRACE_INTERRUPT, tid, nullptr, nullptr);
}

void Holder::leave() {
  begin_leaving();
  while (follows()) {
    if (!serve_one([] {})) usleep(100);
  }
}

}  // namespace hwtrace::capture::perf
