#pragma once

#include <string_view>

#include "base/bytes.h"
#include "base/fail.h"

namespace hwtrace {

// Reads untrusted bytes in order. Reading past the end throws an Error that names `subject`.
class Cursor {
 public:
  Cursor(Bytes bytes, std::string_view subject) : rest_(bytes), subject_(subject) {}

  std::size_t remaining() const { return rest_.size(); }
  bool at_end() const { return rest_.empty(); }
  Bytes rest() const { return rest_; }

  Bytes take(std::uint64_t size) {
    if (size > rest_.size()) fail("{} is cut short", subject_);
    const Bytes taken = rest_.first(size);
    rest_ = rest_.subspan(size);
    return taken;
  }

  void skip(std::uint64_t size) { take(size); }

  template <typename T>
  T read() {
    return load<T>(take(sizeof(T)).data());
  }

  // A field of `size` bytes that holds text padded with NULs.
  std::string_view padded_text(std::uint64_t size) {
    const std::string_view field = as_text(take(size));
    return field.substr(0, field.find('\0'));
  }

  // Returns `count` if that many items can follow, so that it is safe to allocate for them.
  std::size_t checked_count(std::uint64_t count, std::size_t item_size) const {
    if (count > remaining() / item_size) fail("{} claims more entries than it holds", subject_);
    return count;
  }

 private:
  Bytes rest_;
  std::string_view subject_;
};

}  // namespace hwtrace
