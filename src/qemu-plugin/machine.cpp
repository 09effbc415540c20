#include "qemu-plugin/machine.h"

#include "base/cursor.h"

namespace hwtrace::plugin {

using capture::qemu::MessageKind;

Machine::Machine(UniqueFd socket) : channel_(std::move(socket)) {
  read_messages();
  if (gate_version_ == 0) fail("no recorder is there; use `hwtrace record --source qemu`");
  set_clock_base(settings_.clock_base);
}

void Machine::read_messages() {
  while (const auto message = channel_.receive()) {
    if (message->header.kind == MessageKind::settings) {
      settings_ = Cursor(message->body, "the recorder's settings").read<capture::qemu::Settings>();
    } else if (message->header.kind == MessageKind::gate) {
      gate_ = capture::qemu::decode_gate(message->body);
      ++gate_version_;
    } else if (message->header.kind == MessageKind::retell) {
      code_.retell();
    }
  }
  if (channel_.ended()) stop();
}

void Machine::listen(pt::Gate& gate, unsigned& gate_version) {
  const std::lock_guard lock(mutex_);
  read_messages();
  if (std::exchange(gate_version, gate_version_) != gate_version_) gate = gate_;
}

}  // namespace hwtrace::plugin
