#pragma once

#include <optional>
#include <string>
#include <vector>

#include "capture/ptrace/injector.h"

namespace hwtrace::capture {

// A command that is held at its entry point, with its libraries loaded, so that a copy of it starts
// much sooner than the command would. It dies with the thread that made it.
class ParkedCommand {
 public:
  explicit ParkedCommand(const std::vector<std::string>& command);
  ParkedCommand(const ParkedCommand&) = delete;
  ParkedCommand& operator=(const ParkedCommand&) = delete;
  ~ParkedCommand();

  // A new child of this thread, seized and stopped.
  Tracee copy();
  // Later copies inherit what this maps.
  Injector& injector() { return *injector_; }

 private:
  void run_to_entry();
  Address find_tid_word();

  Tracee tracee_;
  Registers registers_{};
  std::uint64_t blocked_signals_ = 0;
  Address tid_word_ = 0;
  std::optional<Injector> injector_;
};

}  // namespace hwtrace::capture
