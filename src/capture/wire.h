#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "base/cursor.h"

// Values as bytes, for another process. A message's fields are listed once, in a function that
// passes them to either of these classes.
namespace hwtrace::capture {

class WireWriter {
 public:
  template <typename... T>
  void operator()(const T&... values) {
    (put(values), ...);
  }

  const std::vector<std::uint8_t>& bytes() const { return bytes_; }

 private:
  void append(Bytes bytes) { bytes_.append_range(bytes); }

  template <typename T>
  void put(const T& value) {
    if constexpr (std::ranges::contiguous_range<T>) {
      put(static_cast<std::uint32_t>(value.size()));
      append({reinterpret_cast<const std::uint8_t*>(value.data()), value.size() * sizeof value[0]});
    } else {
      append(bytes_of(value));
    }
  }

  std::vector<std::uint8_t> bytes_;
};

// Safe for untrusted bytes, if no struct is read whole.
class WireReader {
 public:
  WireReader(Bytes bytes, std::string_view subject) : cursor_(bytes, subject) {}

  template <typename... T>
  void operator()(T&... values) {
    (take(values), ...);
  }

 private:
  void take(bool& value) { value = cursor_.read<std::uint8_t>() != 0; }

  template <typename T>
  void take(T& value) {
    if constexpr (std::ranges::contiguous_range<T>) {
      value.resize(cursor_.checked_count(cursor_.read<std::uint32_t>(), sizeof value[0]));
      const Bytes bytes = cursor_.take(value.size() * sizeof value[0]);
      std::ranges::copy(bytes, reinterpret_cast<std::uint8_t*>(value.data()));
    } else {
      value = cursor_.read<T>();
    }
  }

  Cursor cursor_;
};

}  // namespace hwtrace::capture
