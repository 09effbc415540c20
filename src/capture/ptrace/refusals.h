#pragma once

#include <string>
#include <vector>

#include "capture/ptrace/code_mirror.h"
#include "hwtrace/source.h"

// What cannot be traced through ptrace. Each reason is empty if there is none.
namespace hwtrace::capture {

Availability probe_ptrace();

// The program at `path` would lose its privileges under this tracer.
std::string why_privileged(const std::string& path);
// The same, said of a process that runs it.
std::string why_exec_needs_release(const std::string& path);

// Other than those of a container, which bind the recorder too and so allow the calls that it
// needs.
bool has_own_seccomp_filter(pid_t tid);

// The thread is about to make the system call in `registers`, and must do so with no tracer.
std::string why_syscall_needs_release(pid_t tid, const CodeMirror& memory,
                                      const Registers& registers);

// Attaches to all threads of a running process, without stopping them. Throws with the cause.
std::vector<pid_t> seize_process(pid_t pid);

}  // namespace hwtrace::capture
