#include "capture/qemu/channel.h"

#include <sys/socket.h>

#include <array>

#include "capture/wire.h"

namespace hwtrace::capture::qemu {
namespace {

template <typename Wire, typename Gate>
void gate_fields(Wire& wire, Gate& gate) {
  wire(gate.user, gate.kernel, gate.cr3, gate.filtered, gate.filters, gate.stop_ranges,
       gate.waits_for_start, gate.starts, gate.stops, gate.snapshots, gate.slower_than);
}

iovec part_of(Bytes bytes) { return {const_cast<std::uint8_t*>(bytes.data()), bytes.size()}; }

}  // namespace

Channel::Channel(UniqueFd socket) : socket_(std::move(socket)), incoming_(max_message_size) {
  // The kernel holds it to its own limit. More room lets a vCPU run on while the recorder writes.
  const int room = 4 << 20;
  ::setsockopt(socket_.get(), SOL_SOCKET, SO_SNDBUF, &room, sizeof room);
}

bool Channel::send(const MessageHeader& header, Bytes body, Bytes more) const {
  std::array parts = {part_of(bytes_of(header)), part_of(body), part_of(more)};
  msghdr message{};
  message.msg_iov = parts.data();
  message.msg_iovlen = parts.size();
  while (::sendmsg(socket_.get(), &message, MSG_NOSIGNAL) < 0) {
    if (errno != EINTR) return false;
  }
  return true;
}

std::optional<Message> Channel::receive() {
  ssize_t size = 0;
  // A peer that closes with messages unread causes one ECONNRESET, ahead of what it had sent.
  do {
    size = ::recv(socket_.get(), incoming_.data(), incoming_.size(), MSG_DONTWAIT);
  } while (size < 0 && errno == ECONNRESET);
  if (size < static_cast<ssize_t>(sizeof(MessageHeader))) {
    ended_ = size >= 0 || (errno != EAGAIN && errno != EINTR);
    return std::nullopt;
  }
  const Bytes bytes(incoming_.data(), size);
  return Message{load<MessageHeader>(bytes.data()), bytes.subspan(sizeof(MessageHeader))};
}

std::vector<std::uint8_t> encode_gate(const pt::Gate& gate) {
  WireWriter wire;
  gate_fields(wire, gate);
  return wire.bytes();
}

pt::Gate decode_gate(Bytes bytes) {
  pt::Gate gate;
  WireReader wire(bytes, "the recorder's filter message");
  gate_fields(wire, gate);
  return gate;
}

}  // namespace hwtrace::capture::qemu
