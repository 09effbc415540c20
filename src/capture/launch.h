#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/unique_fd.h"

namespace hwtrace::capture {

// The file that a shell would run for `name`. Throws CommandError.
std::string find_program(const std::string& name);

// A child that waits, before its exec, until the source is ready to trace it.
class Launch {
 public:
  // `before_exec` runs in the child after release(), so it must be async-signal-safe.
  // Yama lets the process `tracer` attach to it. Throws CommandError if there is no such program.
  explicit Launch(const std::vector<std::string>& command,
                  const std::function<void()>& before_exec = {}, pid_t tracer = 0);
  // Kills a child that was never released.
  ~Launch();

  pid_t pid() const { return pid_; }
  const std::string& program() const { return program_; }

  // Lets the child go on; does not wait.
  void release();
  // Waits until the child has called exec or has ended, and throws CommandError if exec failed.
  void check_exec();

 private:
  std::string program_;
  pid_t pid_ = -1;
  UniqueFd channel_;
  bool released_ = false;
};

}  // namespace hwtrace::capture
