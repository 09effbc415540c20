#pragma once

#include <charconv>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "hwtrace/types.h"

// For text files as people and their tools save them.
namespace hwtrace {

// UTF-8 without a byte order mark, with "\n" for each kind of line end.
std::string plain_text(Bytes file);

std::string_view trimmed(std::string_view text);
std::string lowercase(std::string_view text);

// Each removes what it returns, and the separator after it, from the front of `text`.
std::string_view take_line(std::string_view& text);
std::string_view take_word(std::string_view& text);

// Nothing unless all of `text` is the number. Hex may begin with 0x.
template <typename T = std::uint64_t>
std::optional<T> number_from(std::string_view text, int base = 10) {
  if (text.starts_with("0x") || text.starts_with("0X")) {
    text.remove_prefix(2);
    base = 16;
  }
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, base);
  if (error != std::errc{} || end != text.data() + text.size()) return std::nullopt;
  return value;
}

}  // namespace hwtrace
