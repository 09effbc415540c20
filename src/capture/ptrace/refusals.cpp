#include "capture/ptrace/refusals.h"

#include <elf.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/xattr.h>

#include <algorithm>
#include <climits>
#include <set>

#include "base/fail.h"
#include "capture/ptrace/guardian_link.h"

namespace hwtrace::capture {
namespace {

bool may_trace_anything() {
  const std::string capabilities = status_field(getpid(), "CapEff");
  return (std::strtoull(capabilities.c_str(), nullptr, 16) >> CAP_SYS_PTRACE & 1) != 0;
}

template <std::size_t size>
std::array<char, size> file_head(const std::string& path) {
  std::array<char, size> head{};
  const UniqueFd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (read(file.get(), head.data(), size) < 0) head.fill(0);
  return head;
}

// The path that an execve or execveat names, as this process can open it.
std::string path_to_execute(pid_t tid, const CodeMirror& memory, Address name, int folder) {
  std::array<std::uint8_t, PATH_MAX + 1> text{};
  memory.read(name, std::span(text).first(PATH_MAX));
  const std::string path(reinterpret_cast<const char*>(text.data()));
  if (path.starts_with('/')) return fmt::format("/proc/{}/root{}", tid, path);
  if (folder == AT_FDCWD) return fmt::format("/proc/{}/cwd/{}", tid, path);
  return fmt::format("/proc/{}/fd/{}{}{}", tid, folder, path.empty() ? "" : "/", path);
}

bool has_ended(pid_t tid) {
  const std::string state = status_field(tid, "State");
  return state.empty() || state[0] == 'Z' || state[0] == 'X';
}

[[noreturn]] void refuse_attach(pid_t pid, pid_t tid, int error) {
  if (const std::string tracer = status_field(tid, "TracerPid"); tracer != "0") {
    fail("cannot trace process {}: process {} already debugs or traces it; detach that first", pid,
         tracer);
  }
  if (file_head<1>("/proc/sys/kernel/yama/ptrace_scope")[0] > '0') {
    fail(
        "cannot attach to process {}: Yama forbids it; run as root, start the program with "
        "`hwtrace record --`, or `sudo sysctl kernel.yama.ptrace_scope=0`",
        pid);
  }
  fail_with_errno(error, fmt::format("cannot attach to process {} with ptrace", pid));
}

}  // namespace

Availability probe_ptrace() {
  const char scope = file_head<1>("/proc/sys/kernel/yama/ptrace_scope")[0];
  if (scope == '3') {
    return {false, "ptrace is forbidden (kernel.yama.ptrace_scope is 3)",
            "set kernel.yama.ptrace_scope=1 in /etc/sysctl.conf, and reboot"};
  }
  if (scope == '2' && !may_trace_anything()) {
    return {false, "ptrace is for administrators only (kernel.yama.ptrace_scope is 2)",
            "sudo sysctl kernel.yama.ptrace_scope=1"};
  }
  // No process has this id, so any other answer comes from a filter.
  if (ptrace(PTRACE_SEIZE, INT_MAX, 0L, 0L) != 0 && errno != ESRCH) {
    return {false, "ptrace is forbidden by a seccomp filter or a sandbox",
            "allow ptrace; for Docker, run with --cap-add=SYS_PTRACE"};
  }
  return {true, "ptrace is allowed", ""};
}

std::string why_privileged(const std::string& path) {
  struct stat file{};
  struct statvfs mount{};
  if (stat(path.c_str(), &file) != 0 || !S_ISREG(file.st_mode)) return "";
  const char* reason = nullptr;
  if ((file.st_mode & S_ISUID) && file.st_uid != geteuid()) {
    reason = "is setuid";
  } else if ((file.st_mode & S_ISGID) && (file.st_mode & S_IXGRP) && file.st_gid != getegid()) {
    reason = "is setgid";
  } else if (getxattr(path.c_str(), "security.capability", nullptr, 0) > 0) {
    reason = "has file capabilities";
  }
  if (!reason || may_trace_anything()) return "";
  return statvfs(path.c_str(), &mount) == 0 && (mount.f_flag & ST_NOSUID) ? "" : reason;
}

std::string why_exec_needs_release(const std::string& path) {
  const std::string reason = why_privileged(path);
  return reason.empty() ? reason : "it runs a program that " + reason;
}

bool has_own_seccomp_filter(pid_t tid) {
  const std::string mode = status_field(tid, "Seccomp");
  if (mode.empty() || mode == "0") return false;
  return mode != status_field(getpid(), "Seccomp") ||
         status_field(tid, "Seccomp_filters") != status_field(getpid(), "Seccomp_filters");
}

std::string why_syscall_needs_release(pid_t tid, const CodeMirror& memory,
                                      const Registers& registers) {
  switch (registers.rax) {
    case SYS_execve:
      return why_exec_needs_release(path_to_execute(tid, memory, registers.rdi, AT_FDCWD));
    case SYS_execveat:
      return why_exec_needs_release(
          path_to_execute(tid, memory, registers.rsi, static_cast<int>(registers.rdi)));
    case SYS_clone:  // as LeakSanitizer does
      return registers.rdi & CLONE_UNTRACED ? "it starts a helper to debug itself" : "";
    case SYS_prctl:
      return registers.rdi == PR_SET_DUMPABLE && registers.rsi == 0 && !may_trace_anything()
                 ? "it hides its memory from its owner"
                 : "";
    case SYS_ptrace:
      return registers.rdi == PTRACE_TRACEME ? "it asks its parent to debug it" : "";
    default:
      return "";
  }
}

std::vector<pid_t> seize_process(pid_t pid) {
  if (file_head<EI_NIDENT>(fmt::format("/proc/{}/exe", pid))[EI_CLASS] == ELFCLASS32) {
    fail("cannot trace process {}: it is a 32-bit program, which needs trace hardware", pid);
  }
  if (pid == getpid())
    fail("a process cannot trace itself with ptrace; start hwtrace record --pid");
  const GuardianLink* const guardian = GuardianLink::current();
  const std::string self = std::to_string(guardian ? guardian->pid() : gettid());
  std::vector<pid_t> seized;
  std::set<pid_t> seen;
  for (bool more = true; std::exchange(more, false);) {
    for (const pid_t tid : threads_of(pid)) {
      if (!seen.insert(tid).second) continue;
      more = true;
      const int error = Tracee(tid).seize();
      if (error == 0) {
        seized.push_back(tid);
      } else if (seized.empty() && !has_ended(tid) && status_field(tid, "TracerPid") != self) {
        refuse_attach(pid, tid, error);
      }
    }
  }
  if (seized.empty()) fail("cannot trace process {}: it has ended", pid);
  return seized;
}

}  // namespace hwtrace::capture
