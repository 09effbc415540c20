#pragma once

#include <mutex>
#include <optional>
#include <string>

#include "capture/qemu/protocol.h"

namespace hwtrace::plugin {

// Reads ids and names from a Linux guest's task_struct, whose layout differs between kernels. It
// learns that from the first two tasks that a boot switches to: they have the ids 1 and 2, and are
// still called "swapper". Any vCPU thread may use it.
class LinuxTasks {
 public:
  // `task` is a physical address, since user mode may have no virtual one for it. `thread` stays
  // as it is until the layout is known.
  void identify(std::uint64_t task, capture::qemu::ThreadIdentity& thread);

 private:
  struct Layout {
    std::size_t ids = 0;  // the thread's, then the process's
    std::size_t name = 0;
  };

  std::optional<Layout> learn_layout(std::uint64_t task);

  std::mutex mutex_;
  std::optional<Layout> layout_;
  std::string last_task_;
  unsigned tries_ = 0;
};

}  // namespace hwtrace::plugin
