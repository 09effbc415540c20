#include "capture/target.h"

#include <sys/wait.h>

#include <csignal>

#include "base/fail.h"
#include "capture/process.h"

namespace hwtrace::capture {
namespace {

// A zombie still takes signals. Its first thread shows as one too while others run on.
bool process_runs(std::int32_t pid) {
  if (kill(pid, 0) != 0 && errno == ESRCH) return false;
  return !status_field(pid, "State").starts_with('Z') || threads_of(pid).size() > 1;
}

}  // namespace

bool poll_child(Recorder& recorder, std::int32_t pid) {
  int status = 0;
  const pid_t changed = waitpid(pid, &status, WNOHANG | WUNTRACED);
  if (changed <= 0) return changed == 0;
  if (!WIFSTOPPED(status)) {
    recorder.target_ended(status);
    return false;
  }
  if (WSTOPSIG(status) != SIGSTOP) recorder.target_suspended(WSTOPSIG(status));
  return true;
}

Target::Target(Recorder& recorder) : recorder_(recorder) {
  const RecordOptions& options = recorder.options();
  pid_ = options.pid ? options.pid : options.vm;
  if (!options.command.empty()) pid_ = launch_.emplace(options.command).pid();
}

std::string Target::program() const {
  if (launch_) return launch_->program();
  return pid_ ? fmt::format("/proc/{}/exe", *pid_) : "";
}

void Target::release() {
  if (!launch_) return;
  recorder_.launched(launch_->pid());
  launch_->release();
  launch_->check_exec();
}

bool Target::running() {
  if (pid_ && !ended_) ended_ = !(launch_ ? poll_child(recorder_, *pid_) : process_runs(*pid_));
  return !ended_;
}

}  // namespace hwtrace::capture
