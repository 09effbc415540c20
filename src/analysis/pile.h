#pragma once

#include <cstdint>
#include <vector>

namespace hwtrace::analysis {

// A stack of plain values. Unlike std::vector, it lets the compiler build each in its place, with
// no copy that must wait for the stores before it.
template <typename T>
class Pile {
 public:
  [[gnu::always_inline]] T& push_back(const T& item) {
    if (size_ == room_) [[unlikely]]
      grow();
    return items_[size_++] = item;
  }
  void pop_back() { --size_; }
  void clear() { size_ = 0; }

  std::size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  T& operator[](std::size_t index) { return items_[index]; }
  const T& operator[](std::size_t index) const { return items_[index]; }
  T& back() { return end()[-1]; }
  const T& back() const { return end()[-1]; }

  T* begin() { return items_.data(); }
  const T* begin() const { return items_.data(); }
  T* end() { return begin() + size_; }
  const T* end() const { return begin() + size_; }

 private:
  [[gnu::noinline]] void grow() { items_.resize(room_ = 2 * room_ + 2); }

  std::vector<T> items_;
  std::uint32_t size_ = 0;
  std::uint32_t room_ = 0;
};

}  // namespace hwtrace::analysis
