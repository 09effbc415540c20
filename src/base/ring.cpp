#include "base/ring.h"

#include <sys/mman.h>

#include <algorithm>

#include "base/fail.h"

namespace hwtrace {

std::array<Bytes, 2> ring_parts(Bytes ring, std::uint64_t from, std::uint64_t to) {
  const Bytes tail = ring.subspan(from % ring.size());
  const std::uint64_t first = std::min<std::uint64_t>(tail.size(), to - from);
  return {tail.first(first), ring.first(to - from - first)};
}

Ring::Ring(std::uint64_t size) : size_(size) {
  void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) fail_errno("cannot allocate a ring of {} bytes", size);
  memory_.reset(static_cast<std::uint8_t*>(memory), [size](void* at) { munmap(at, size); });
}

void Ring::write(Bytes bytes) {
  position_ += bytes.size();
  bytes = bytes.last(std::min<std::uint64_t>(bytes.size(), size_));
  for (const Bytes part : since(position_ - bytes.size())) {
    std::ranges::copy(bytes.first(part.size()), memory_.get() + (part.data() - memory_.get()));
    bytes = bytes.subspan(part.size());
  }
}

}  // namespace hwtrace
