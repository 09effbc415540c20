#include <fcntl.h>
#include <getopt.h>
#include <sched.h>

#include <array>
#include <cstdio>
#include <thread>

#include "agent/watcher.h"
#include "base/fail.h"

namespace hwtrace::agent {
namespace {

constexpr const char* usage =
    R"(Sends this guest's threads, mappings, programs and kernel symbols to 'hwtrace record --agent'.
Usage: hwtrace-agent [OPTIONS] [PATH]

PATH is a port, or a file in a folder shared with the host. By default it is the virtio port
hwtrace.agent. Run it as root. It returns once it is watching, and goes on in the background.

Options:
  --foreground  Stay in the foreground
  --no-files    Send no programs and libraries; decoding then needs --guest-root
  -h, --help    Print this
)";

struct Options {
  std::string path;
  int foreground = 0;
  int no_files = 0;
};

// The command's caller waits until detach(), or sees the exit status of a failure before that.
class Background {
 public:
  Background() {
    std::array<int, 2> ends{};
    if (::pipe(ends.data()) != 0) fail_errno("cannot make a pipe");
    const UniqueFd reader(ends[0]);
    writer_.reset(ends[1]);
    if (::fork() == 0) return;
    writer_.reset();
    char ready = 0;
    std::_Exit(::read(reader.get(), &ready, 1) == 1 ? 0 : 1);
  }

  void detach() {
    ::setsid();
    const UniqueFd nothing(::open("/dev/null", O_RDWR));
    for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO})
      ::dup2(nothing.get(), stream);
    if (::write(writer_.get(), "", 1) != 1) fail_errno("cannot leave the foreground");
  }

 private:
  UniqueFd writer_;
};

[[noreturn]] void serve(const Options& options) {
  std::optional<Background> background;
  if (options.foreground == 0) background.emplace();
  const auto detach = [&] {
    if (background) background->detach();
    background.reset();
  };
  Port port(options.path);
  for (;;) {
    try {
      if (!port.connected()) throw HungUp();
      Sender sender(port, options.no_files == 0);
      Watcher watcher(sender);
      // So that it reads a program before that can be deleted, and reports before a power-off.
      const sched_param lowest_real_time{1};
      ::sched_setscheduler(0, SCHED_FIFO, &lowest_real_time);
      detach();
      for (;;) watcher.send_news();
    } catch (const HungUp&) {
      detach();
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
    }
  }
}

int run(int argc, char** argv) {
  Options options;
  const std::array<option, 4> names = {{{"foreground", no_argument, &options.foreground, 1},
                                        {"no-files", no_argument, &options.no_files, 1},
                                        {"help", no_argument, nullptr, 'h'}}};
  int letter = 0;
  while (letter == 0) letter = ::getopt_long(argc, argv, "h", names.data(), nullptr);
  if (letter != -1 || argc - optind > 1) {
    std::fputs(usage, letter == 'h' ? stdout : stderr);
    return letter == 'h' ? 0 : 2;
  }
  if (optind < argc) options.path = argv[optind];
  serve(options);
}

}  // namespace
}  // namespace hwtrace::agent

int main(int argc, char** argv) try {
  return hwtrace::agent::run(argc, argv);
} catch (const std::exception& error) {
  std::fprintf(stderr, "hwtrace-agent: %s\n", error.what());
  return 1;
}
