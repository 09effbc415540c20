#pragma once

#include <optional>

#include "capture/launch.h"
#include "hwtrace/source.h"

namespace hwtrace::capture {

// Reports to the recorder if the child has ended or stopped for job control, and does not wait.
// Returns whether it still runs.
bool poll_child(Recorder& recorder, std::int32_t pid);

// The process whose end is the end of a hardware recording: the command, which waits for
// release(), or the one of --pid or --vm. With neither, it never ends.
class Target {
 public:
  explicit Target(Recorder& recorder);

  std::optional<std::int32_t> pid() const { return pid_; }
  bool is_launched() const { return launch_.has_value(); }
  // The file that it runs, or will run; empty if there is no process.
  std::string program() const;

  // Lets a command run. Throws CommandError if it cannot.
  void release();
  bool running();

 private:
  Recorder& recorder_;
  std::optional<Launch> launch_;
  std::optional<std::int32_t> pid_;
  bool ended_ = false;
};

}  // namespace hwtrace::capture
