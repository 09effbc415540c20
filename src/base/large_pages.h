#pragma once

#include <algorithm>
#include <cstddef>
#include <memory_resource>
#include <vector>

namespace hwtrace {

inline constexpr std::size_t most_small_allocation = 1 << 20;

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
    return std::pmr::polymorphic_allocator<T>(large_pages()).allocate(count);
  }
  void deallocate(T* items, std::size_t count) {
    std::pmr::polymorphic_allocator<T>(large_pages()).deallocate(items, count);
  }
  bool operator==(const LargePageAllocator&) const = default;
};

template <typename T>
using LargeVector = std::vector<T, LargePageAllocator<T>>;

// Makes room for `size` items in long strides: room that stays untouched costs nothing, but each
// move to new memory does.
template <typename T>
[[gnu::always_inline]] inline void make_room(LargeVector<T>& items, std::size_t size) {
  if (size <= items.capacity()) [[likely]]
    return;
  // NOLINTNEXTLINE(bugprone-sizeof-expression): the items can be pointers.
  constexpr std::size_t most_small = most_small_allocation / sizeof(T);
  items.reserve(size <= most_small ? std::clamp(2 * size, most_small / 128, most_small) : 8 * size);
}

// For arrays that grow together: gives each `size` items, and some hundred more for those to come.
template <typename... T>
void resize_ahead(std::size_t size, LargeVector<T>&... arrays) {
  constexpr std::size_t stride = 256;
  size += stride - size % stride;
  ((make_room(arrays, size), arrays.resize(size)), ...);
}

}  // namespace hwtrace
