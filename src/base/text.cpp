#include "base/text.h"

#include <iconv.h>

#include <algorithm>

#include "base/bytes.h"

namespace hwtrace {
namespace {

constexpr std::string_view blanks = " \t\r\n";

std::string from_utf16(std::string_view text) {
  std::string converted(text.size() * 2, '\0');
  char* in = const_cast<char*>(text.data());
  char* out = converted.data();
  std::size_t in_left = text.size();
  std::size_t out_left = converted.size();
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  if (converter == reinterpret_cast<iconv_t>(-1)) return {};
  iconv(converter, &in, &in_left, &out, &out_left);
  iconv_close(converter);
  converted.resize(converted.size() - out_left);
  return converted;
}

}  // namespace

std::string plain_text(Bytes file) {
  std::string_view raw = as_text(file);
  if (raw.starts_with("\xef\xbb\xbf")) raw.remove_prefix(3);
  const bool is_utf16 = raw.starts_with("\xff\xfe") || raw.starts_with("\xfe\xff");
  std::string text = is_utf16 ? from_utf16(raw) : std::string(raw);
  if (!text.contains('\r')) return text;
  std::size_t size = 0;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] != '\r') {
      text[size++] = text[i];
    } else if (text[i + 1] != '\n' && text[i + 1] != '\r') {
      text[size++] = '\n';
    }
  }
  text.resize(size);
  return text;
}

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(blanks), text.size()));
  return text.substr(0, text.find_last_not_of(blanks) + 1);
}

std::string lowercase(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  }
  return lower;
}

std::string_view take_line(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find('\n'));
  text.remove_prefix(std::min(line.size() + 1, text.size()));
  return line;
}

std::string_view take_word(std::string_view& text) {
  const auto is_blank = [](char letter) {
    return letter == ' ' || letter == '\t' || letter == '\n';
  };
  const auto begin = std::ranges::find_if_not(text, is_blank);
  const auto end = std::find_if(begin, text.end(), is_blank);
  const std::string_view word(begin, end);
  text = {std::find_if_not(end, text.end(), is_blank), text.end()};
  return word;
}

}  // namespace hwtrace
