#pragma once

#include <optional>
#include <vector>

#include "base/unique_fd.h"
#include "capture/qemu/protocol.h"
#include "pt/gate.h"

namespace hwtrace::capture::qemu {

struct Message {
  MessageHeader header;
  Bytes body;  // until the next receive()
};

// One end of the socket between the recorder and the plugin.
class Channel {
 public:
  explicit Channel(UniqueFd socket);

  int descriptor() const { return socket_.get(); }

  // Any thread may send. It waits for room, and returns false if the other end is gone.
  bool send(const MessageHeader& header, Bytes body = {}, Bytes more = {}) const;
  // Nothing if no message is waiting, or if ended().
  std::optional<Message> receive();
  bool ended() const { return ended_; }

 private:
  UniqueFd socket_;
  std::vector<std::uint8_t> incoming_;
  bool ended_ = false;
};

std::vector<std::uint8_t> encode_gate(const pt::Gate& gate);
pt::Gate decode_gate(Bytes bytes);

}  // namespace hwtrace::capture::qemu
