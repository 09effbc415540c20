#include "output/columns.h"

#include <algorithm>

#include "base/fail.h"
#include "output/escape.h"

namespace hwtrace::output {

void Cell::text(std::string_view value) const {
  to_.add(json_ ? '"' + json_escaped(value) + '"' : printable(value));
}

void Cell::hex(std::uint64_t value) const {
  if (json_) to_.add('"');
  to_.add_hex(value);
  if (json_) to_.add('"');
}

Columns::Columns(const RowFormat& format, std::span<const std::string_view> known,
                 std::size_t usual)
    : json_(format.layout == Layout::json) {
  std::vector<std::string> names = format.fields;
  if (names.empty()) names.assign(known.begin(), known.begin() + std::min(usual, known.size()));
  for (const std::string& name : names) {
    const auto found = std::ranges::find(known, name);
    if (found == known.end()) {
      std::string list;
      for (const std::string_view field : known) list.append(" ").append(field);
      fail_usage("--fields: there is no field '{}'; choose from:{}", printable(name), list);
    }
    const bool first = columns_.empty();
    columns_.push_back({static_cast<std::size_t>(found - known.begin()),
                        json_ ? fmt::format("{}\"{}\":", first ? '{' : ',', name)
                              : std::string(first ? "" : "\t")});
  }
}

bool Columns::has(std::size_t field) const {
  return std::ranges::contains(columns_, field, &Column::field);
}

}  // namespace hwtrace::output
