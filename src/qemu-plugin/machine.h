#pragma once

#include <atomic>
#include <mutex>

#include "capture/qemu/channel.h"
#include "qemu-plugin/code_map.h"
#include "qemu-plugin/linux_tasks.h"
#include "qemu-plugin/tasks.h"

namespace hwtrace::plugin {

// What all vCPUs share.
class Machine {
 public:
  // The recorder's settings and first gate are waiting on `socket`.
  explicit Machine(UniqueFd socket);

  const capture::qemu::Channel& channel() const { return channel_; }
  const capture::qemu::Settings& settings() const { return settings_; }
  CodeMap& code() { return code_; }
  AddressSpaces& spaces() { return spaces_; }
  Threads& threads() { return threads_; }
  LinuxTasks& linux_tasks() { return linux_tasks_; }

  // Acts on the recorder's messages. If the gate is newer than `gate_version`, updates both.
  void listen(pt::Gate& gate, unsigned& gate_version);

  bool stopping() const { return stopping_; }
  void stop() { stopping_ = true; }

 private:
  void read_messages();

  capture::qemu::Channel channel_;
  capture::qemu::Settings settings_;
  CodeMap code_{channel_};
  AddressSpaces spaces_{[this](std::uint32_t space) { code_.forget(space); }};
  Threads threads_;
  LinuxTasks linux_tasks_;
  std::atomic<bool> stopping_ = false;
  std::mutex mutex_;
  pt::Gate gate_;
  unsigned gate_version_ = 0;
};

}  // namespace hwtrace::plugin
