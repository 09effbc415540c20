#pragma once

#include <string>
#include <vector>

#include "hwtrace/types.h"

// Numbers, colours and tables for people.
namespace hwtrace::output {

inline constexpr std::size_t max_duration_size = 16;

// "850 ns", "12.3 us", "1.50 s": three digits and a unit.
char* put_duration(char* to, Nanoseconds duration);
// "12.000345678": a moment, as --time takes it with an s after it.
char* put_seconds(char* to, Nanoseconds time);
std::string seconds_text(Nanoseconds time);
std::string duration_text(Nanoseconds duration);
char* put_count(char* to, std::uint64_t count);
std::string count_text(std::uint64_t count);                      // "1,234,567"
std::string counted(std::uint64_t count, std::string_view noun);  // "1 call", "2 calls"
std::string percent_text(std::uint64_t part, std::uint64_t whole);

// In characters.
std::size_t width_of(std::string_view text);

enum class Ink : std::uint8_t { plain, bold, faint, name, number, place, warning };

struct Palette {
  bool colour = false;

  std::string operator()(Ink ink, std::string_view text) const;
};

// Lines up printable text.
class Table {
 public:
  struct Heading {
    std::string title;
    bool to_right = true;
    Ink ink = Ink::plain;
  };

  explicit Table(std::vector<Heading> headings) : headings_(std::move(headings)) {}

  void add(std::vector<std::string> row) { rows_.push_back(std::move(row)); }
  std::string text(Palette paint, std::string_view indent = "") const;

 private:
  std::vector<Heading> headings_;
  std::vector<std::vector<std::string>> rows_;
};

}  // namespace hwtrace::output
