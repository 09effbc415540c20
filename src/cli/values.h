#pragma once

#include <algorithm>
#include <limits>
#include <string>
#include <vector>

#include "base/fail.h"
#include "cli/command.h"
#include "hwtrace/output.h"
#include "hwtrace/read_options.h"

// Values of options. Each parser throws a UsageError that shows the form it wants.
namespace hwtrace::cli {

// Decimal, or hex after 0x.
std::uint64_t parse_number(std::string_view text, std::uint64_t least, std::uint64_t most);

template <typename T>
T parse_number(std::string_view text, T least = 0) {
  return static_cast<T>(parse_number(text, least, std::numeric_limits<T>::max()));
}

Address parse_address(std::string_view text);       // hex, with or without 0x
Nanoseconds parse_duration(std::string_view text);  // "1500", "200us", "1.5ms", "2s"
std::uint64_t parse_size(std::string_view text);    // "4096", "64K", "16MiB", "1G"
CodeFile parse_code_file(const std::string& text);  // FILE[:BASE]

std::vector<std::string> split_list(std::string_view text, char separator = ',');

Option flag_option(std::string names, std::string help, bool& target, bool value = true);
Option text_option(std::string names, std::string value_name, std::string help,
                   std::string& target);

template <typename T>
using Choices = std::vector<std::pair<std::string, T>>;

// Stores the value that goes with the chosen word.
template <typename T, typename Target>
Option choice_option(std::string names, std::string help, Target& target, Choices<T> choices) {
  std::string words;
  for (const auto& choice : choices) words += (words.empty() ? "" : "|") + choice.first;
  return {std::move(names), words, std::move(help), Arity::once,
          [&target, choices = std::move(choices), words](const std::string& word) {
            const auto found = std::ranges::find(choices, word, &Choices<T>::value_type::first);
            if (found == choices.end()) fail_usage("'{}' is not one of {}", printable(word), words);
            target = found->second;
          }};
}

}  // namespace hwtrace::cli
