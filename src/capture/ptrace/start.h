#pragma once

#include <string>
#include <vector>

#include "capture/ptrace/tracee.h"

namespace hwtrace::capture {

// Starts a command under ptrace, and returns it stopped at its exec. Throws, with the cause, if it
// cannot run or cannot be traced; it has then not run an instruction.
Tracee start_traced(const std::vector<std::string>& command);

// Waits for the thread's next stop. Throws TraceeGone if it ends instead.
int wait_for_stop(const Tracee& tracee);

// For a thread that has just called exec: makes it run the same program anew when it goes on. The
// kernel gives a program its privileges only if it has no tracer at that moment.
void repeat_exec(const Tracee& tracee);

void kill_and_reap(pid_t pid);

}  // namespace hwtrace::capture
