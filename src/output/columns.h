#pragma once

#include <span>
#include <string>
#include <vector>

#include "hwtrace/output.h"
#include "hwtrace/types.h"
#include "output/text_buffer.h"

namespace hwtrace::output {

// Writes values as tsv or JSON wants them.
class Cell {
 public:
  Cell(TextBuffer& to, bool json) : to_(to), json_(json) {}

  void text(std::string_view value) const;  // escapes it
  void escaped_text(std::string_view value) const {
    if (json_) to_.add('"');
    to_.add(value);
    if (json_) to_.add('"');
  }
  void hex(std::uint64_t value) const;  // a string in JSON
  void address(Address value) const { value == no_address ? none() : hex(value); }
  void number(std::uint64_t value) const { to_.add_decimal(value); }
  void signed_number(std::int64_t value) const { to_.add_signed(value); }
  void none() const { to_.add(json_ ? "null" : ""); }

 private:
  TextBuffer& to_;
  bool json_;
};

// The fields that the user chose for a kind of row, and the punctuation between them.
class Columns {
 public:
  struct Column {
    std::size_t field = 0;  // its index in `known`
    std::string before;
  };

  // With no field chosen, it takes the first `usual` of `known`. Throws for an unknown one.
  Columns(const RowFormat& format, std::span<const std::string_view> known,
          std::size_t usual = std::dynamic_extent);

  bool json() const { return json_; }
  std::span<const Column> all() const { return columns_; }
  std::string_view row_end() const { return json_ ? "}\n" : "\n"; }
  bool has(std::size_t field) const;

  // Calls fill(field, cell) for each column.
  template <typename Fill>
  void add_row(TextBuffer& to, Fill fill) const {
    for (const Column& column : columns_) {
      to.add(column.before);
      fill(column.field, Cell(to, json_));
    }
    to.add(row_end());
  }

 private:
  bool json_;
  std::vector<Column> columns_;
};

}  // namespace hwtrace::output
