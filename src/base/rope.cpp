#include "base/rope.h"

#include <algorithm>

namespace hwtrace {

void Rope::append(Bytes part) {
  if (part.empty()) return;
  ends_.push_back(size() + part.size());
  parts_.push_back(part);
}

void Rope::truncate(std::uint64_t new_size) {
  while (size() > new_size) {
    const Bytes last = parts_.back();
    parts_.pop_back();
    ends_.pop_back();
    if (size() < new_size) append(last.first(new_size - size()));
  }
}

Bytes Rope::contiguous_at(std::uint64_t offset) const {
  const auto end = std::upper_bound(ends_.begin(), ends_.end(), offset);
  if (end == ends_.end()) return {};
  return parts_[end - ends_.begin()].last(*end - offset);
}

std::size_t Rope::copy(std::uint64_t offset, std::span<std::uint8_t> to) const {
  std::size_t copied = 0;
  while (copied < to.size()) {
    const Bytes part = contiguous_at(offset + copied);
    if (part.empty()) break;
    const std::size_t count = std::min(part.size(), to.size() - copied);
    std::copy_n(part.data(), count, to.data() + copied);
    copied += count;
  }
  return copied;
}

}  // namespace hwtrace
