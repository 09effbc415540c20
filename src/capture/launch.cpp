#include "capture/launch.h"

#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <csignal>
#include <cstring>
#include <sstream>

#include "base/fail.h"
#include "base/helper_process.h"
#include "capture/process.h"
#include "hwtrace/record.h"

namespace hwtrace::capture {
namespace {

int status_for(int error) { return error == ENOENT ? 127 : 126; }

[[noreturn]] void refuse_command(const std::string& name, int error) {
  throw CommandError(fmt::format("cannot run {}: {}", name, std::strerror(error)),
                     status_for(error));
}

// 0 if it can be run.
int exec_error_of(const std::string& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) return errno;
  if (S_ISDIR(status.st_mode)) return EISDIR;
  return S_ISREG(status.st_mode) && access(path.c_str(), X_OK) == 0 ? 0 : EACCES;
}

[[noreturn]] void run_when_released(int channel, const char* program, char* const* arguments,
                                    const std::function<void()>& before_exec) {
  char go = 0;
  if (receive(channel, &go, 1) != 1) _exit(125);
  if (before_exec) before_exec();
  execvp(program, arguments);  // unlike execv, it gives a script with no #! line to the shell
  const int error = errno;
  send(channel, &error, sizeof error, MSG_NOSIGNAL);
  _exit(status_for(error));
}

}  // namespace

std::string find_program(const std::string& name) {
  if (name.contains('/')) {
    if (const int error = exec_error_of(name)) refuse_command(name, error);
    return name;
  }
  const char* search_path = std::getenv("PATH");
  std::istringstream folders(std::string(search_path ? search_path : "/bin:/usr/bin") + ':');
  bool denied = false;
  for (std::string folder; std::getline(folders, folder, ':');) {
    std::string path = (folder.empty() ? "." : folder) + '/' + name;
    const int error = exec_error_of(path);
    if (error == 0) return path;
    denied |= error == EACCES && access(path.c_str(), F_OK) == 0;
  }
  if (denied) refuse_command(name, EACCES);
  const bool is_here = exec_error_of("./" + name) == 0;
  throw CommandError(fmt::format("cannot run {}: there is no such command in PATH{}", name,
                                 is_here ? "; for the one in this folder write ./" + name : ""),
                     127);
}

Launch::Launch(const std::vector<std::string>& command, const std::function<void()>& before_exec,
               pid_t tracer)
    : program_(find_program(command.at(0))) {
  std::vector<char*> arguments(command.size() + 1);
  for (std::size_t i = 0; i < command.size(); ++i) {
    arguments[i] = const_cast<char*>(command[i].c_str());
  }
  auto [ours, theirs] = socket_pair();
  pid_ = fork();
  if (pid_ < 0) fail_errno("cannot start {}", program_);
  if (pid_ == 0) {
    ours.reset();
    if (tracer != 0) allow_tracer(tracer);
    send(theirs.get(), "", 1, MSG_NOSIGNAL);
    run_when_released(theirs.get(), program_.c_str(), arguments.data(), before_exec);
  }
  theirs.reset();
  channel_ = std::move(ours);
  char ready = 0;
  receive(channel_.get(), &ready, 1);
}

Launch::~Launch() {
  if (released_) return;
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

void Launch::release() {
  released_ = true;
  send(channel_.get(), "", 1, MSG_NOSIGNAL);
}

void Launch::check_exec() {
  int error = 0;
  const bool failed = receive(channel_.get(), &error, sizeof error) == sizeof error;
  channel_.reset();
  if (failed) refuse_command(program_, error);
}

}  // namespace hwtrace::capture
