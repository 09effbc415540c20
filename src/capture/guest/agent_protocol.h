#pragma once

#include <optional>
#include <string_view>

#include "hwtrace/sideband.h"

// The stream from hwtrace-agent in a guest to the recorder. It is a row of frames, each a u32 kind,
// a u32 size and that many bytes. A reader skips kinds that it does not know, and bytes after the
// fields that it knows. Times are values of the guest's time stamp counter.
namespace hwtrace::capture::guest {

inline constexpr std::string_view agent_port_name = "hwtrace.agent";
inline constexpr std::size_t max_frame_size = 32 << 20;  // kallsyms comes whole
inline constexpr std::size_t max_part_size = 256 << 10;
inline constexpr std::uint64_t max_guest_file_size = 256 << 20;

// The first frame. All that was sent before it belongs to another run of the agent.
struct Hello {
  Ticks time = 0;
};

// Every record up to this time has been sent.
struct Watermark {
  Ticks time = 0;
};

// A part of a file that a process has mapped. The parts of one file come in order.
struct FilePart {
  std::string path;
  std::uint64_t file_size = 0;
  std::uint64_t offset = 0;
  std::vector<std::uint8_t> bytes;
};

// In a record, `time` is in ticks and `cpu` is the vCPU.
using Frame = std::variant<Hello, Watermark, FilePart, sideband::Record>;

// Empty for a record of a kind that an agent does not send.
std::vector<std::uint8_t> encode_frame(const Frame& frame);

// Cuts an untrusted stream into frames.
class FrameReader {
 public:
  void append(Bytes bytes);
  // Nothing until more is appended. Throws for damage, and then looks for the next Hello.
  std::optional<Frame> next();

  // The offset of the last Hello in `bytes`, or 0.
  static std::size_t last_hello(Bytes bytes);

 private:
  bool find_hello();

  std::vector<std::uint8_t> buffer_;
  std::size_t used_ = 0;
  bool in_step_ = false;
};

}  // namespace hwtrace::capture::guest
