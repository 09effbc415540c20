#pragma once

#include <map>

#include "capture/target.h"

namespace hwtrace::capture::perf {

// Keeps a process, with ptrace, from running code before its filters and triggers are set. It only
// stops threads at system calls, which does them no harm if the recorder dies.
class Holder {
 public:
  explicit Holder(Recorder& recorder) : recorder_(recorder) {}
  Holder(const Holder&) = delete;
  Holder& operator=(const Holder&) = delete;
  // Kills a command that it still holds, of whose own code none has run.
  ~Holder();

  // Runs the command up to its exec.
  void hold(Target& target);
  bool holds() const { return held_ != 0; }
  // Stops after each of the dynamic loader's system calls. Returns false once it has finished.
  bool run_to_next_loader_call();
  void let_go();

  // In place of let_go(), or for a running process: its threads stop at each system call from now
  // until leave() or an exec.
  void follow(std::int32_t pid);
  bool follows() const { return !followed_.empty(); }
  // Serves those that have stopped. `on_code` is called while one that has mapped code waits.
  void serve(const std::function<void()>& on_code);
  void leave();

 private:
  bool serve_one(const std::function<void()>& on_code);
  void resume(std::int32_t tid, int status, const std::function<void()>& on_code);
  void begin_leaving();

  Recorder& recorder_;
  std::int32_t held_ = 0;
  std::int32_t pid_ = 0;
  std::map<std::int32_t, bool> followed_;  // whether each is mapping code
  bool leaving_ = false;
};

}  // namespace hwtrace::capture::perf
