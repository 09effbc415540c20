#pragma once

#include <array>
#include <cstdint>

#include "pt/unit.h"
#include "recording/vm_records.h"

// What the recorder and its QEMU plugin tell each other. Both come from one build. They share a
// SOCK_SEQPACKET socket, which keeps each message whole, whichever vCPU thread sends it.
namespace hwtrace::capture::qemu {

inline constexpr std::uint32_t trace_chunk_size = 64 << 10;
inline constexpr std::size_t max_message_size = 2 * trace_chunk_size;

enum class MessageKind : std::uint32_t {
  // From the recorder.
  settings,  // Settings, and the first message
  gate,      // from encode_gate()
  retell,    // name each user page again when it next runs, now that threads are known

  // From the plugin.
  trace,          // whole packets
  page,           // recording::PageContent, then the bytes
  page_mapping,   // recording::PageMapping
  address_space,  // recording::SpaceBinding
  thread_switch,  // the ThreadIdentity of the thread that runs from now on
  thread_name,    // that of the running thread, which has a new name
  snapshot,       //
  started,        // that of the vCPU's first thread
  finished,       // the vCPU sends nothing more
};

struct MessageHeader {
  MessageKind kind{};
  std::int32_t vcpu = -1;
  Ticks time = 0;
};

struct ThreadIdentity {
  std::uint32_t number = 0;  // the plugin's own
  std::int32_t pid = -1;     // the rest is the guest's, where the plugin can read it
  std::int32_t tid = -1;
  std::array<char, 16> name{};
};

struct Settings {
  pt::UnitConfig unit;
  Ticks clock_base = 0;         // all times are this plus the guest's own time stamp counter
  std::array<char, 16> comm{};  // if not empty, only threads of this name are traced
  bool periodic_stamps = true;
  bool stamp_calls = false;
};

}  // namespace hwtrace::capture::qemu
