#include "output/human.h"

#include <fmt/core.h>

#include <algorithm>

#include "output/text_buffer.h"

namespace hwtrace::output {
namespace {

// One long C++ name must not push a column out of sight for all rows.
constexpr std::size_t widest_column = 48;

}  // namespace

std::size_t width_of(std::string_view text) {
  return std::ranges::count_if(text, [](char byte) { return (byte & 0xc0) != 0x80; });
}

char* put_duration(char* to, Nanoseconds duration) {
  if (duration < 1000) return put(put_decimal(to, duration), " ns");
  constexpr std::string_view units[] = {" us", " ms", " s"};
  std::size_t unit = 0;
  for (; unit < 2 && duration >= 1'000'000; ++unit) duration /= 1000;
  to = put_decimal(to, duration / 1000);
  if (duration < 100'000) {
    *to++ = '.';
    *to++ = static_cast<char>('0' + duration / 100 % 10);
    if (duration < 10'000) *to++ = static_cast<char>('0' + duration / 10 % 10);
  }
  return put(to, units[unit]);
}

char* put_seconds(char* to, Nanoseconds time) {
  constexpr Nanoseconds second = 1'000'000'000;
  char* point = put_decimal(to, time / second);
  char* end = put_decimal(point, second + time % second);
  *point = '.';
  return end;
}

std::string seconds_text(Nanoseconds time) {
  char text[2 * max_number_size];
  return {text, put_seconds(text, time)};
}

std::string duration_text(Nanoseconds duration) {
  char text[max_duration_size + max_number_size];
  return {text, put_duration(text, duration)};
}

char* put_count(char* to, std::uint64_t count) {
  if (count < 1000) return put_decimal(to, count);
  char* comma = put_count(to, count / 1000);
  char* end = put_decimal(comma, 1000 + count % 1000);
  *comma = ',';
  return end;
}

std::string count_text(std::uint64_t count) {
  char text[3 * max_number_size];
  return {text, put_count(text, count)};
}

std::string counted(std::uint64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count_text(count), noun, count == 1 ? "" : "s");
}

std::string percent_text(std::uint64_t part, std::uint64_t whole) {
  const double share = whole == 0 ? 0 : static_cast<double>(part) / static_cast<double>(whole);
  return fmt::format("{:.1f}%", 100 * share);
}

std::string Palette::operator()(Ink ink, std::string_view text) const {
  if (!colour || ink == Ink::plain || text.empty()) return std::string(text);
  constexpr std::string_view codes[] = {"", "1", "2", "36", "32", "35", "1;31"};
  return fmt::format("\x1b[{}m{}\x1b[m", codes[static_cast<std::size_t>(ink)], text);
}

std::string Table::text(Palette paint, std::string_view indent) const {
  std::vector<std::string> titles;
  std::vector<std::size_t> widths;
  for (const Heading& heading : headings_) {
    titles.push_back(heading.title);
    widths.push_back(width_of(heading.title));
  }
  for (const auto& row : rows_) {
    for (std::size_t i = 0; i < row.size(); ++i) {
      widths[i] = std::max(widths[i], std::min(width_of(row[i]), widest_column));
    }
  }

  std::string text;
  const auto add_line = [&](const std::vector<std::string>& cells, bool is_title) {
    text += indent;
    for (std::size_t i = 0; i < cells.size(); ++i) {
      const std::string padding(widths[i] - std::min(widths[i], width_of(cells[i])), ' ');
      const std::string cell = paint(is_title ? Ink::bold : headings_[i].ink, cells[i]);
      text.append(headings_[i].to_right ? padding + cell : cell + padding).append("  ");
    }
    text.erase(text.find_last_not_of(' ') + 1);
    text += '\n';
  };
  if (std::ranges::any_of(titles, [](const auto& title) { return !title.empty(); })) {
    add_line(titles, true);
  }
  for (const auto& row : rows_) add_line(row, false);
  return text;
}

}  // namespace hwtrace::output
