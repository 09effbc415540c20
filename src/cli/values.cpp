#include "cli/values.h"
#include "base/text.h"

#include <unistd.h>

#include <cctype>
#include <optional>

namespace hwtrace::cli {
namespace {

// A decimal number that may have a fraction, times its unit, exactly.
std::optional<std::uint64_t> quantity_value(std::string_view text,
                                            const Choices<std::uint64_t>& units) {
  const std::string_view number = text.substr(0, text.find_first_not_of("0123456789."));
  const std::string suffix = lowercase(trimmed(text.substr(number.size())));
  const auto unit = std::ranges::find(units, suffix, [](const auto& each) { return each.first; });
  std::string digits(number);
  const std::size_t point = std::min(digits.find('.'), digits.size());
  digits.erase(point, 1);
  const auto mantissa = number_from(digits);
  if (unit == units.end() || !mantissa) return std::nullopt;
  __uint128_t value = __uint128_t{*mantissa} * unit->second;
  for (std::size_t i = point; i < digits.size(); ++i) value /= 10;
  if (value > std::numeric_limits<std::uint64_t>::max()) return std::nullopt;
  return static_cast<std::uint64_t>(value);
}

}  // namespace

std::uint64_t parse_number(std::string_view text, std::uint64_t least, std::uint64_t most) {
  const auto value = number_from(text);
  if (!value || *value < least || *value > most) {
    fail_usage("'{}' is not a whole number from {} to {}", printable(text), least, most);
  }
  return *value;
}

Address parse_address(std::string_view text) {
  const auto value = number_from(text, 16);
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
  const bool fraction_of_nothing = text.contains('.') && std::isdigit(text.back()) != 0;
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
  if (colon == std::string::npos || !number_from(text.substr(colon + 1), 16) ||
      ::access(text.c_str(), F_OK) == 0) {
    return {text, std::nullopt};
  }
  return {text.substr(0, colon), parse_address(text.substr(colon + 1))};
}

std::vector<std::string> split_list(std::string_view text, char separator) {
  std::vector<std::string> items;
  for (std::size_t begin = 0, end = 0; begin <= text.size(); begin = end + 1) {
    end = std::min(text.find(separator, begin), text.size());
    items.emplace_back(trimmed(text.substr(begin, end - begin)));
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
