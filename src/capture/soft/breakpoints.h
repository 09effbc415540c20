#pragma once

#include <vector>

#include "capture/guardian.h"
#include "capture/ptrace/tracee.h"

namespace hwtrace::capture::soft {

// Hardware breakpoints in the threads of a session. They outlast a tracer, and then kill the
// thread that hits one, so a guardian clears them if the recorder dies.
class Breakpoints {
 public:
  static constexpr std::size_t per_thread = 4;

  Breakpoints();
  Breakpoints(const Breakpoints&) = delete;
  Breakpoints& operator=(const Breakpoints&) = delete;
  ~Breakpoints();

  // The thread is stopped. False if it cannot have them, and then it has none.
  bool set(const Tracee& tracee, std::span<const Address> addresses);
  // Also for a thread that is gone.
  void clear(const Tracee& tracee);

 private:
  std::span<pid_t> armed_;  // shared with the guardian; 0 in free places
  Guardian guardian_;
};

}  // namespace hwtrace::capture::soft
