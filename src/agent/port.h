#pragma once

#include <string>

#include "base/unique_fd.h"
#include "capture/guest/agent_protocol.h"

namespace hwtrace::agent {

// Thrown when the recorder has gone from the other end of a virtio port.
struct HungUp {};

// The guest's end of the stream: a virtio or serial port, or a file in a shared folder.
class Port {
 public:
  // With an empty path, the virtio port of the agent's name.
  explicit Port(std::string path);

  bool connected() const;
  void add(const capture::guest::Frame& frame);
  void flush();

 private:
  std::string path_;
  UniqueFd stream_;
  std::vector<std::uint8_t> waiting_;
};

}  // namespace hwtrace::agent
