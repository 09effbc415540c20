#include "capture/soft/breakpoints.h"

#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/wait.h>

#include <algorithm>

#include "base/fail.h"

namespace hwtrace::capture::soft {
namespace {

constexpr std::size_t most_armed_threads = 4096;
constexpr unsigned debug_control = 7;

bool set_debug_register(pid_t tid, unsigned number, std::uint64_t value) {
  return ptrace(PTRACE_POKEUSER, tid, offsetof(user, u_debugreg) + 8 * number, value) == 0;
}

std::span<pid_t> shared_table() {
  void* const table = mmap(nullptr, most_armed_threads * sizeof(pid_t), PROT_READ | PROT_WRITE,
                           MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (table == MAP_FAILED) fail_errno("cannot map memory");
  return {static_cast<pid_t*>(table), most_armed_threads};
}

void rescue_thread(pid_t tid) {
  // The dying recorder may still hold it.
  for (int tries = 0; ptrace(PTRACE_SEIZE, tid, 0L, 0L) != 0; usleep(100)) {
    if (errno != EPERM || ++tries == 1000) return;
  }
  ptrace(PTRACE_INTERRUPT, tid, 0L, 0L);
  int status = 0;
  if (waitpid(tid, &status, __WALL) < 0 || !WIFSTOPPED(status)) return;
  set_debug_register(tid, debug_control, 0);
  const bool has_signal = ptrace_event_of(status) == 0 && WSTOPSIG(status) != SIGTRAP;
  ptrace(PTRACE_DETACH, tid, 0L, has_signal ? long{WSTOPSIG(status)} : 0L);
}

}  // namespace

Breakpoints::Breakpoints()
    : armed_(shared_table()), guardian_([this] {
        for (const pid_t tid : armed_) {
          if (tid != 0) rescue_thread(tid);
        }
      }) {}

Breakpoints::~Breakpoints() { munmap(armed_.data(), armed_.size_bytes()); }

bool Breakpoints::set(const Tracee& tracee, std::span<const Address> addresses) {
  clear(tracee);
  const auto place = std::ranges::find(armed_, 0);
  if (addresses.size() > per_thread || place == armed_.end()) return false;
  std::uint64_t enabled = 0;
  for (unsigned i = 0; i < addresses.size(); ++i) {
    if (!set_debug_register(tracee.tid(), i, addresses[i])) return false;
    enabled |= 1 << 2 * i;
  }
  *place = tracee.tid();
  return set_debug_register(tracee.tid(), debug_control, enabled);
}

void Breakpoints::clear(const Tracee& tracee) {
  const auto place = std::ranges::find(armed_, tracee.tid());
  if (place == armed_.end()) return;
  set_debug_register(tracee.tid(), debug_control, 0);
  *place = 0;
}

}  // namespace hwtrace::capture::soft
