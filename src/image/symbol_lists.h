#pragma once

#include <optional>
#include <string>
#include <vector>

#include "image/symbol_table.h"

// Symbols that come as lines of text.
namespace hwtrace::image {

// A copy of /proc/kallsyms, or a System.map.
class Kallsyms {
 public:
  Kallsyms() = default;
  // `text` must outlive this and the tables that it fills.
  explicit Kallsyms(std::string_view text);

  bool empty() const { return entries_.empty(); }
  std::optional<Address> address_of(std::string_view name) const;
  // Adds the functions from `start` up to `end`.
  void fill(SymbolTable& table, Address start = 0, Address end = ~Address{0}) const;

 private:
  struct Entry {
    Address address = 0;
    std::string_view name;
    char type = 0;
  };

  std::vector<Entry> entries_;  // by address
};

// Adds the lines "START SIZE NAME" of a JIT's perf-PID.map. Of two for one address, the later wins.
void add_perf_map(std::string_view text, SymbolTable& table);

}  // namespace hwtrace::image
