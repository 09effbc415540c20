#include "cli/values.h"

#include <unistd.h>

#include <cctype>
#include <charconv>
#include <optional>

namespace hwtrace::cli {
namespace {

bool has_hex_prefix(std::string_view text) {
  return text.starts_with("0x") || text.starts_with("0X");
}

std::optional<std::uint64_t> digits_value(std::string_view text, int base) {
  if (base == 16 && has_hex_prefix(text)) text.remove_prefix(2);
  std::uint64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, base);
  if (error != std::errc{} || end != text.data() + text.size()) return std::nullopt;
  return value;
}

// A decimal number that may have a fraction, times its unit, exactly.
std::optional<std::uint64_t> quantity_value(std::string_view text,
                                            const Choices<std::uint64_t>& units) {
  const std::string_view number = text.substr(0, text.find_first_not_of("0123456789."));
  std::string suffix;
  for (const unsigned char letter : text.substr(number.size())) {
    if (letter != ' ') suffix += static_cast<char>(std::tolower(letter));
  }
  const auto unit = std::ranges::find(units, suffix, [](const auto& each) { return each.first; });
  std::string digits(number);
  const std::size_t point = std::min(digits.find('.'), digits.size());
  digits.erase(point, 1);
  const auto mantissa = digits_value(digits, 10);
  if (unit == units.end() || !mantissa) return std::nullopt;
  __uint128_t value = __uint128_t{*mantissa} * unit->second;
  for (std::size_t i = point; i < digits.size(); ++i) value /= 10;
  if (value > std::numeric_limits<std::uint64_t>::max()) return std::nullopt;
  return static_cast<std::uint64_t>(value);
}

}  // namespace

std::uint64_t parse_number(std::string_view text, std::uint64_t least, std::uint64_t most) {
  const auto value = digits_value(text, has_hex_prefix(text) ? 16 : 10);
  if (!value || *value < least || *value > most) {
    fail_usage("'{}' is not a whole number from {} to {}", printable(text), least, most);
  }
  return *value;
}

bool is_address(std::string_view text) { return digits_value(text, 16).has_value(); }

Address parse_address(std::string_view text) {
  const auto value = digits_value(text, 16);
  if (!value) fail_usage("'{}' is not a hex address such as 401000", printable(text));
  return *value;
}

Nanoseconds parse_duration(std::string_view text) {
  constexpr std::uint64_t second = 1'000'000'000;
  const auto value = quantity_value(text, {{"", 1},
                                           {"ns", 1},
                                           {"us", 1000},
                                           {"µs", 1000},
                                           {"ms", 1'000'000},
                                           {"s", second},
                                           {"m", 60 * second},
                                           {"min", 60 * second},
                                           {"h", 3600 * second}});
  const bool fraction_of_nothing =
      text.find('.') != std::string_view::npos && std::isdigit(text.back()) != 0;
  if (!value || fraction_of_nothing) {
    fail_usage("'{}' is not a time such as 800ns, 200us, 1.5ms or 2s", printable(text));
  }
  return *value;
}

std::uint64_t parse_size(std::string_view text) {
  Choices<std::uint64_t> units = {{"", 1}, {"b", 1}};
  std::uint64_t scale = 1;
  for (const std::string prefix : {"k", "m", "g", "t"}) {
    scale <<= 10;
    for (const char* ending : {"", "b", "ib"}) units.emplace_back(prefix + ending, scale);
  }
  const auto value = quantity_value(text, units);
  if (!value) fail_usage("'{}' is not a size such as 4096, 64K, 16M or 1G", printable(text));
  return *value;
}

// A file whose own name ends in a colon and digits wins.
CodeFile parse_code_file(const std::string& text) {
  const std::size_t colon = text.rfind(':');
  if (colon == std::string::npos || !is_address(text.substr(colon + 1)) ||
      ::access(text.c_str(), F_OK) == 0) {
    return {text, std::nullopt};
  }
  return {text.substr(0, colon), parse_address(text.substr(colon + 1))};
}

std::vector<std::string> split_list(std::string_view text, char separator) {
  std::vector<std::string> items(1);
  for (const char letter : text) {
    if (letter == separator) {
      items.emplace_back();
    } else if (letter != ' ') {
      items.back() += letter;
    }
  }
  return items;
}

Option flag_option(std::string names, std::string help, bool& target, bool value) {
  return {std::move(names), "", std::move(help), Arity::flag,
          [&target, value](const std::string&) { target = value; }};
}

Option text_option(std::string names, std::string value_name, std::string help,
                   std::string& target) {
  return {std::move(names), std::move(value_name), std::move(help), Arity::once,
          [&target](const std::string& value) { target = value; }};
}

}  // namespace hwtrace::cli
