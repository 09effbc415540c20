#include "capture/guest/agent_link.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "base/bytes.h"
#include "base/fail.h"
#include "base/mapped_file.h"
#include "recording/stored_file.h"

namespace hwtrace::capture::guest {
namespace {

// So that a guest that never stops sending cannot keep the recorder from its other work.
constexpr int max_reads_in_a_row = 256;

UniqueFd connect_to(const std::string& path) {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path.size() >= sizeof address.sun_path) fail("the socket's path {} is too long", path);
  path.copy(address.sun_path, path.size());
  UniqueFd socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (::connect(socket.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) == 0) {
    return socket;
  }
  if (errno == EACCES) fail_errno("cannot connect to the agent's socket {}", path);
  return {};
}

}  // namespace

AgentLink::AgentLink(Recorder& recorder, std::string path, Guest guest)
    : recorder_(recorder), path_(std::move(path)) {
  open();
  struct stat status{};
  if (::fstat(stream_.get(), &status) != 0 || !S_ISREG(status.st_mode)) return;
  const MappedFile file(stream_.get(), path_);
  const std::size_t start =
      guest == Guest::booting ? file.bytes().size() : FrameReader::last_hello(file.bytes());
  ::lseek(stream_.get(), static_cast<off_t>(start), SEEK_SET);
}

AgentLink::AgentLink(Recorder& recorder, UniqueFd connected)
    : recorder_(recorder), stream_(std::move(connected)) {
  ::fcntl(stream_.get(), F_SETFL, O_NONBLOCK);
}

// In a shared folder the guest decides what the path is, so a link there is not followed.
void AgentLink::open() {
  struct stat status{};
  if (path_.empty() || ::lstat(path_.c_str(), &status) != 0) return;
  if (S_ISSOCK(status.st_mode)) {
    stream_ = connect_to(path_);
  } else if (S_ISREG(status.st_mode) || S_ISFIFO(status.st_mode)) {
    stream_.reset(::open(path_.c_str(), O_RDONLY | O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC));
    if (!stream_) fail_errno("cannot read the agent's stream {}", path_);
    is_file_ = true;
  } else {
    fail("--agent {} is no socket, FIFO or regular file; give the path that the agent writes to",
         path_);
  }
}

void AgentLink::poll(std::int32_t machine, const std::function<void(Frame)>& take) {
  if (!stream_) open();
  std::array<std::uint8_t, 64 << 10> bytes;
  for (int reads = 0; stream_ && reads < max_reads_in_a_row; ++reads) {
    const ssize_t size = ::read(stream_.get(), bytes.data(), bytes.size());
    if (!is_file_ && (size == 0 || (size < 0 && errno == ECONNRESET))) stream_.reset();
    if (size <= 0) return;
    frames_.append({bytes.data(), static_cast<std::size_t>(size)});
    while (std::optional<Frame> frame = next_frame()) {
      heard_ = true;
      if (const auto* part = std::get_if<FilePart>(&*frame)) {
        collect(machine, *part);
      } else {
        take(std::move(*frame));
      }
    }
  }
}

void AgentLink::tell_if_unheard() {
  if (!heard_) recorder_.tell("nothing came from hwtrace-agent; start it in the guest, as root");
}

std::optional<Frame> AgentLink::next_frame() {
  for (;;) {
    try {
      return frames_.next();
    } catch (const Error& error) {
      if (std::exchange(told_damage_, true)) continue;
      const std::string text = fmt::format(
          "{}; the guest's threads and mappings are unknown until the agent is restarted",
          error.what());
      recorder_.tell(text);
      recorder_.add({.time = recorder_.now(), .what = sideband::Note{.text = text}});
    }
  }
}

void AgentLink::collect(std::int32_t machine, const FilePart& part) {
  if (part.offset == 0) file_.clear();
  if (part.offset != file_.size()) return;
  file_.append_range(part.bytes);
  if (file_.size() != part.file_size) return;
  recording::store_file(machine, part.path, std::exchange(file_, {}), [&](sideband::Private piece) {
    recorder_.add({.what = std::move(piece)});
  });
}

}  // namespace hwtrace::capture::guest
