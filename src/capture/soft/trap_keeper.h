#pragma once

#include <array>
#include <optional>

#include "capture/ptrace/tracee.h"

namespace hwtrace::capture::soft {

// At a breakpoint the kernel unblocks SIGTRAP, and if it was blocked or ignored, resets its action.
// This keeps a copy of one process's action, to put both back.
class TrapKeeper {
 public:
  // Whether the process has begun or ceased to handle it since save().
  bool is_stale(pid_t tid) const;
  void forget() { known_ = false; }

  // For a stopped thread. This one does nothing while the copy is good.
  void save(const Tracee& tracee);
  // It has hit a breakpoint. `earlier_mask` is what it blocked when it last stopped.
  void repair(const Tracee& tracee, std::uint64_t earlier_mask) const;

 private:
  using Action = std::array<std::uint64_t, 4>;  // the kernel's struct sigaction

  bool known_ = false;
  std::optional<Action> action_;  // unless it is the default
};

}  // namespace hwtrace::capture::soft
