#include "output/text_buffer.h"

#include <algorithm>
#include <charconv>

namespace hwtrace::output {

char* put_hex(char* to, std::uint64_t value) {
  return std::to_chars(to, to + max_number_size, value, 16).ptr;
}

char* put_decimal(char* to, std::uint64_t value) {
  return std::to_chars(to, to + max_number_size, value).ptr;
}

void TextBuffer::grow(std::size_t more) {
  const std::size_t used = size();
  const std::size_t capacity = std::max<std::size_t>(2 * (used + more), 256);
  auto larger = std::make_unique_for_overwrite<char[]>(capacity + overrun);
  end_ = put(larger.get(), view());
  bytes_ = std::move(larger);
  limit_ = bytes_.get() + capacity;
}

}  // namespace hwtrace::output
