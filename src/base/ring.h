#pragma once

#include <array>
#include <memory>

#include "hwtrace/types.h"

namespace hwtrace {

// The bytes of a ring from position `from` up to `to`, oldest first. Positions count every byte
// ever written, and lie at most the ring's size apart.
std::array<Bytes, 2> ring_parts(Bytes ring, std::uint64_t from, std::uint64_t to);

// Keeps the last bytes written. Its pages take memory only once they are used.
class Ring {
 public:
  explicit Ring(std::uint64_t size);

  void write(Bytes bytes);

  Bytes storage() const { return {memory_.get(), size_}; }
  std::shared_ptr<const void> owner() const { return memory_; }
  std::uint64_t position() const { return position_; }
  std::uint64_t oldest() const { return position_ > size_ ? position_ - size_ : 0; }
  std::array<Bytes, 2> since(std::uint64_t from) const {
    return ring_parts(storage(), from, position_);
  }

 private:
  std::shared_ptr<std::uint8_t> memory_;
  std::uint64_t size_;
  std::uint64_t position_ = 0;
};

}  // namespace hwtrace
