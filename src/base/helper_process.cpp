#include "base/helper_process.h"

#include <sys/socket.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <csignal>

#include "base/fail.h"

namespace hwtrace {
namespace {

void close_all_but(const std::vector<int>& sorted) {
  unsigned first = 0;
  for (const unsigned kept : sorted) {
    if (kept > first) close_range(first, kept - 1, 0);
    first = kept + 1;
  }
  close_range(first, ~0U, 0);
}

[[noreturn]] void run_helper(const std::function<void(int)>& work, int channel,
                             const std::vector<int>& keep) noexcept {
  sigset_t all;
  sigfillset(&all);
  sigprocmask(SIG_SETMASK, &all, nullptr);
  if (fork() != 0) _exit(0);
  close_all_but(keep);
  const pid_t self = getpid();
  try {
    if (write(channel, &self, sizeof self) == sizeof self) work(channel);
  } catch (const std::exception&) {
    _exit(1);  // it has nobody to tell
  }
  _exit(0);
}

}  // namespace

std::pair<UniqueFd, UniqueFd> socket_pair() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    fail_errno("cannot create a socket pair");
  }
  return {UniqueFd(ends[0]), UniqueFd(ends[1])};
}

ssize_t receive(int descriptor, void* to, std::size_t size) {
  for (;;) {
    const ssize_t count = read(descriptor, to, size);
    if (count >= 0 || errno != EINTR) return count;
  }
}

HelperProcess start_helper(const std::function<void(int)>& work, std::vector<int> keep) {
  auto [ours, theirs] = socket_pair();
  keep.push_back(theirs.get());
  std::ranges::sort(keep);
  const pid_t between = fork();
  if (between < 0) fail_errno("cannot start a helper process");
  if (between == 0) run_helper(work, theirs.get(), keep);
  theirs.reset();
  HelperProcess helper{.channel = std::move(ours)};
  const bool started = receive(helper.channel.get(), &helper.pid, sizeof(pid_t)) == sizeof(pid_t);
  while (waitpid(between, nullptr, 0) < 0 && errno == EINTR) {
  }
  if (!started) fail("cannot start a helper process; check the limit on processes (ulimit -u)");
  return helper;
}

}  // namespace hwtrace
