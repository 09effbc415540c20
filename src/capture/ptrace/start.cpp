#include "capture/ptrace/start.h"

#include <sys/ptrace.h>
#include <sys/wait.h>

#include "base/fail.h"
#include "capture/launch.h"
#include "capture/ptrace/refusals.h"

namespace hwtrace::capture {
namespace {

void run_to_exec(const Tracee& child) {
  for (;;) {
    const int status = wait_for_stop(child);
    if (ptrace_event_of(status) == PTRACE_EVENT_EXEC) return;
    child.run(ptrace_event_of(status) == 0 ? WSTOPSIG(status) : 0);
  }
}

const char* why_untraceable(const Tracee& child) {
  if (!child.registers().runs_64_bit_code())
    return "is a 32-bit program, which needs trace hardware";
  if (!open_process_memory(child.tid())) return "is not readable; record it as root";
  return nullptr;
}

}  // namespace

Tracee start_traced(const std::vector<std::string>& command) {
  Launch launch(command);
  if (const std::string reason = why_privileged(launch.program()); !reason.empty()) {
    fail("cannot trace {}: it {}, and would lose its privileges; record it as root",
         launch.program(), reason);
  }
  const Tracee child(launch.pid());
  if (const int error = child.seize()) fail_with_errno(error, "cannot trace the command");
  launch.release();
  try {
    run_to_exec(child);
    if (const char* reason = why_untraceable(child)) {
      kill_and_reap(child.tid());
      fail("cannot trace {}: it {}", launch.program(), reason);
    }
  } catch (const TraceeGone&) {
    launch.check_exec();
    fail("{} was killed as it started", launch.program());
  }
  return child;
}

int wait_for_stop(const Tracee& tracee) {
  int status = 0;
  while (waitpid(tracee.tid(), &status, __WALL) < 0 && errno == EINTR) continue;
  if (!WIFSTOPPED(status)) throw TraceeGone{};
  return status;
}

void kill_and_reap(pid_t pid) {
  kill(pid, SIGKILL);
  for (int status = 0; waitpid(pid, &status, __WALL) > 0 ? WIFSTOPPED(status) : errno == EINTR;) {
    ptrace(PTRACE_CONT, pid, 0L, 0L);
  }
}

}  // namespace hwtrace::capture
