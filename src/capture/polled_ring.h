#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "hwtrace/source.h"

namespace hwtrace::capture {

// Follows a ring that hardware writes with no regard for its reader, and whose position counts no
// laps. It remembers the last bytes that it read. The writer must overwrite those before any that
// are unread, so while they are unchanged nothing is lost.
class PolledRing {
 public:
  // The offset that the hardware writes next; nothing if it cannot be asked.
  using Position = std::function<std::optional<std::uint64_t>()>;

  enum class Writer : std::uint8_t { only_wraps, may_restart };  // at offset 0, from anywhere

  // Before the writer starts, at offset 0.
  PolledRing(Bytes ring, Buffer& buffer, Position position, Writer writer = Writer::only_wraps);

  // Moves what is new to the buffer, with a loss before it if the ring may have been overrun.
  // Returns false if there is no position.
  bool drain(bool known_overrun = false);

 private:
  using Copy = std::vector<std::uint8_t>;

  void copy_before(std::uint64_t end, std::uint64_t size, Copy& to) const;
  bool holds_before(std::uint64_t end, const Copy& bytes) const;
  bool has_passed_end(std::uint64_t position) const;
  void salvage(std::uint64_t position, std::uint64_t ahead, bool stale_end);

  Bytes ring_;
  Buffer& buffer_;
  Position position_;
  Writer writer_;
  std::uint64_t cursor_ = 0;
  Copy witness_;      // what lay before the cursor
  Copy end_witness_;  // what the last lap left at the ring's end
  Copy fresh_;
};

}  // namespace hwtrace::capture
