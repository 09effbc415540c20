#pragma once

#include <functional>
#include <vector>

#include "base/helper_process.h"

namespace hwtrace::capture {

// A process that outlives this one to undo what would otherwise stay: a target in translated code,
// or tracing that a driver keeps on. It is nobody's child, in a session of its own, and takes no
// signal but SIGKILL.
class Guardian {
 public:
  // Forks. If this process dies before the Guardian is destroyed, `rescue` runs there. It sees
  // private memory as it is now, shared mappings as they are then, and only the descriptors in
  // `keep`. Locks that other threads hold now stay locked there, so make it before any thread.
  explicit Guardian(const std::function<void()>& rescue, const std::vector<int>& keep = {});
  // Sends it away.
  ~Guardian();

  pid_t pid() const { return process_.pid; }

 private:
  HelperProcess process_;
};

}  // namespace hwtrace::capture
