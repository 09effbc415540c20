#pragma once

#include <cstdint>
#include <cstring>
#include <memory>
#include <string_view>

#include "hwtrace/output.h"

namespace hwtrace::output {

// The put_ functions return the end of what they wrote, and may scribble this far past it.
inline constexpr std::size_t overrun = 64;
inline constexpr std::size_t max_number_size = 20;
inline constexpr std::size_t chunk_size = 128 << 10;

inline char* put(char* to, std::string_view text) {
  if (!text.empty()) std::memcpy(to, text.data(), text.size());
  return to + text.size();
}

// Faster than put(), for text that is followed by `overrun` readable bytes.
inline char* put_padded(char* to, const char* from, std::size_t size) {
  std::size_t done = 0;
  do {
    std::memcpy(to + done, from + done, overrun);
    done += overrun;
  } while (done < size);
  return to + size;
}

// Lowercase, with no 0x and no padding.
char* put_hex(char* to, std::uint64_t value);
char* put_decimal(char* to, std::uint64_t value);

// Text that grows at its end. It is always followed by `overrun` readable bytes.
class TextBuffer {
 public:
  TextBuffer() { grow(0); }

  std::size_t size() const { return static_cast<std::size_t>(end_ - bytes_.get()); }
  std::string_view view() const { return {bytes_.get(), size()}; }
  void truncate(std::size_t size) { end_ = bytes_.get() + size; }
  void clear() { truncate(0); }

  // Makes room for `size` more bytes and returns where they go. Then call end_at().
  char* room(std::size_t size) {
    if (size > static_cast<std::size_t>(limit_ - end_)) grow(size);
    return end_;
  }
  void end_at(char* end) { end_ = end; }

  void add(std::string_view text) { end_ = put(room(text.size()), text); }
  void add(char letter) {
    *room(1) = letter;
    ++end_;
  }
  void add_spaces(std::size_t count) {
    std::memset(room(count), ' ', count);
    end_ += count;
  }
  void add_hex(std::uint64_t value) { end_ = put_hex(room(max_number_size), value); }
  void add_decimal(std::uint64_t value) { end_ = put_decimal(room(max_number_size), value); }
  void add_signed(std::int64_t value) {
    if (value < 0) add('-');
    const auto bits = static_cast<std::uint64_t>(value);
    add_decimal(value < 0 ? 0 - bits : bits);
  }

 private:
  void grow(std::size_t more);

  std::unique_ptr<char[]> bytes_;
  char* end_ = nullptr;
  char* limit_ = nullptr;
};

// Writes and empties `text` once it is long enough to be worth a system call.
inline void drain(TextBuffer& text, Output& out) {
  if (text.size() < chunk_size) return;
  out.write(text.view());
  text.clear();
}

}  // namespace hwtrace::output
