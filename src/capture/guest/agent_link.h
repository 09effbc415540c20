#pragma once

#include <functional>

#include "base/unique_fd.h"
#include "capture/guest/agent_protocol.h"
#include "hwtrace/source.h"

namespace hwtrace::capture::guest {

// The recorder's end of the stream from a guest's agent.
class AgentLink {
 public:
  enum class Guest : std::uint8_t { booting, running };

  // `path` is a listening socket, a FIFO, or a file that the guest appends to. It may appear later.
  // What a file holds before its guest has booted is from another boot, and is skipped.
  AgentLink(Recorder& recorder, std::string path, Guest guest);
  AgentLink(Recorder& recorder, UniqueFd connected);

  // To wait on; -1 if there is nothing to wait on, and poll() must be called now and then.
  int descriptor() const { return is_file_ ? -1 : stream_.get(); }
  void tell_if_unheard();

  // Passes on the frames that have arrived, but for files, which it stores under `machine`.
  // Damage is noted in the recording, and skipped.
  void poll(std::int32_t machine, const std::function<void(Frame)>& take);

 private:
  void open();
  std::optional<Frame> next_frame();
  void collect(std::int32_t machine, const FilePart& part);

  Recorder& recorder_;
  std::string path_;
  UniqueFd stream_;
  bool is_file_ = false;
  bool heard_ = false;
  bool told_damage_ = false;
  FrameReader frames_;
  std::vector<std::uint8_t> file_;
};

}  // namespace hwtrace::capture::guest
