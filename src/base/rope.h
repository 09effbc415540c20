#pragma once

#include <vector>

#include "hwtrace/types.h"

namespace hwtrace {

// One byte sequence made of parts that lie apart in memory. It does not own them.
class Rope {
 public:
  Rope() = default;
  explicit Rope(Bytes bytes) { append(bytes); }

  void append(Bytes part);
  // Drops everything from `size` on.
  void truncate(std::uint64_t size);

  std::uint64_t size() const { return ends_.empty() ? 0 : ends_.back(); }
  std::span<const Bytes> parts() const { return parts_; }

  // The bytes from `offset` to the end of the part that holds it; empty past the end.
  Bytes contiguous_at(std::uint64_t offset) const;
  // Fills `to` from `offset` on, and returns how many bytes there were.
  std::size_t copy(std::uint64_t offset, std::span<std::uint8_t> to) const;

 private:
  std::vector<Bytes> parts_;
  std::vector<std::uint64_t> ends_;
};

}  // namespace hwtrace
