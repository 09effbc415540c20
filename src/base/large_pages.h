#pragma once

#include <cstddef>
#include <memory_resource>
#include <vector>

namespace hwtrace {

// For tables that are read at random: big allocations get huge pages, which spare most TLB misses
// and page faults.
std::pmr::memory_resource* large_pages();

// The same for containers, whose elements stay plain values.
template <typename T>
struct LargePageAllocator {
  using value_type = T;

  LargePageAllocator() = default;
  template <typename Other>
  LargePageAllocator(const LargePageAllocator<Other>& /*other*/) {}

  T* allocate(std::size_t count) {
    return static_cast<T*>(large_pages()->allocate(count * sizeof(T), alignof(T)));
  }
  void deallocate(T* items, std::size_t count) {
    large_pages()->deallocate(items, count * sizeof(T), alignof(T));
  }
  bool operator==(const LargePageAllocator&) const = default;
};

template <typename T>
using LargeVector = std::vector<T, LargePageAllocator<T>>;

// Makes room for `size` items in long strides: room that stays untouched costs nothing, but each
// move to new memory does.
template <typename T>
void make_room(LargeVector<T>& items, std::size_t size) {
  constexpr std::size_t small_bytes = 64 << 10;
  if (size > items.capacity()) items.reserve(size * (size * sizeof(T) < small_bytes ? 2 : 8));
}

}  // namespace hwtrace
