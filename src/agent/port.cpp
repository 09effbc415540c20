#include "agent/port.h"

#include <fcntl.h>
#include <poll.h>
#include <termios.h>

#include <filesystem>
#include <thread>

#include "base/fail.h"
#include "capture/system.h"

namespace hwtrace::agent {
namespace {

using capture::guest::agent_port_name;

constexpr std::size_t flush_size = 256 << 10;
constexpr int looks_for_port = 100;

// A port gets its name a moment after its driver has loaded.
std::string find_virtio_port() {
  for (int look = 0; look < looks_for_port; ++look) {
    std::error_code missing;
    for (const auto& port :
         std::filesystem::directory_iterator("/sys/class/virtio-ports", missing)) {
      if (capture::host_system().read_text(port.path() / "name") == agent_port_name) {
        return "/dev" / port.path().filename();
      }
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  fail(
      "there is no virtio port named {}; record with --agent virtio and load the module "
      "virtio_console, or name a file in a shared folder",
      agent_port_name);
}

short wait_for_room(int stream, int timeout_ms) {
  pollfd wait{stream, POLLOUT};
  ::poll(&wait, 1, timeout_ms);
  return wait.revents;
}

}  // namespace

Port::Port(std::string path)
    : path_(path.empty() ? find_virtio_port() : std::move(path)),
      stream_(::open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_NONBLOCK | O_NOCTTY, 0600)) {
  if (!stream_) fail_errno("cannot write to {}", path_);
  if (termios line{}; ::tcgetattr(stream_.get(), &line) == 0) {
    ::cfmakeraw(&line);
    ::tcsetattr(stream_.get(), TCSANOW, &line);
  }
}

bool Port::connected() const { return (wait_for_room(stream_.get(), 0) & POLLHUP) == 0; }

void Port::add(const capture::guest::Frame& frame) {
  const std::vector<std::uint8_t> bytes = capture::guest::encode_frame(frame);
  waiting_.append_range(bytes);
  if (waiting_.size() >= flush_size) flush();
}

void Port::flush() {
  const std::vector<std::uint8_t> bytes = std::exchange(waiting_, {});
  for (std::size_t done = 0; done < bytes.size();) {
    if ((wait_for_room(stream_.get(), -1) & POLLHUP) != 0) throw HungUp();
    const ssize_t written = ::write(stream_.get(), &bytes[done], bytes.size() - done);
    if (written < 0 && errno != EAGAIN && errno != EINTR) fail_errno("cannot write to {}", path_);
    done += std::max<ssize_t>(written, 0);
  }
  ::fdatasync(stream_.get());  // a shared folder may keep writes in the guest's cache
}

}  // namespace hwtrace::agent
