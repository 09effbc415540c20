#include "output/escape.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>

namespace hwtrace {
namespace output {
namespace {

struct Character {
  char32_t code = 0;
  std::size_t size = 0;  // 0: not UTF-8
};

Character first_character(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  const auto size = static_cast<std::size_t>(std::countl_one(lead));
  if (size == 0) return {lead, 1};
  if (size == 1 || size > 4 || size > text.size()) return {};
  char32_t code = lead & (0x7fU >> size);
  for (const char byte : text.substr(1, size - 1)) {
    if ((byte & 0xc0) != 0x80) return {};
    code = code << 6 | (byte & 0x3f);
  }
  constexpr char32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
  if (code < smallest[size] || code > 0x10ffff || (code >= 0xd800 && code < 0xe000)) return {};
  return {code, size};
}

// Control codes, line separators, and the marks that reorder the text around them.
bool acts_on_display(char32_t code) {
  return code < 0x20 || (code >= 0x7f && code < 0xa0) || (code >= 0x2028 && code <= 0x202e) ||
         (code >= 0x2066 && code <= 0x2069);
}

}  // namespace

std::string printable_without(std::string_view name, std::string_view separators) {
  const auto is_plain = [](char letter) {
    return letter >= ' ' && letter <= '~' && letter != '\\';
  };
  if (separators.empty() && std::ranges::all_of(name, is_plain)) return std::string(name);
  std::string text;
  text.reserve(name.size());
  while (!name.empty()) {
    const auto [code, size] = first_character(name);
    if (code == '\\' || code == '\t' || code == '\n') {
      text += code == '\\' ? "\\\\" : code == '\t' ? "\\t" : "\\n";
    } else if (acts_on_display(code) || separators.contains(name[0])) {
      text += fmt::format("\\x{:02x}", static_cast<unsigned char>(name[0]));
    } else {
      text += name.substr(0, size);
      name.remove_prefix(size - 1);
    }
    name.remove_prefix(1);
  }
  return text;
}

std::string json_escaped(std::string_view text) {
  std::string escaped;
  escaped.reserve(text.size());
  while (!text.empty()) {
    const auto [code, size] = first_character(text);
    if (size == 0) {
      escaped += "\\ufffd";
    } else if (code == '"' || code == '\\') {
      escaped += {'\\', text[0]};
    } else if (acts_on_display(code) || code == '<') {
      escaped += fmt::format("\\u{:04x}", static_cast<unsigned>(code));
    } else {
      escaped += text.substr(0, size);
    }
    text.remove_prefix(size == 0 ? 1 : size);
  }
  return escaped;
}

}  // namespace output

std::string printable(std::string_view name) { return output::printable_without(name, ""); }

}  // namespace hwtrace
