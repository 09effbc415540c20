#pragma once

#include <functional>
#include <memory_resource>
#include <mutex>
#include <unordered_map>

#include "base/large_pages.h"
#include "image/module.h"

namespace hwtrace::image {

// Symbols by address and by name. After finish() it is safe to use from several threads.
class SymbolTable {
 public:
  // Of symbols at one address, the highest `rank` gives the name and the others are aliases.
  // A size of 0 reaches to the next symbol, or to `limit` at most. The name must outlive this.
  void add(const Symbol& symbol, int rank = 0, Address limit = ~Address{0});
  // Gives a name the lifetime of this table.
  std::string_view keep(std::string_view name, std::string_view suffix = {});
  // Makes room for this many more.
  void expect(std::size_t count) { make_room(entries_, entries_.size() + count); }
  void finish();

  std::span<const Symbol> all() const { return symbols_; }
  SymbolSpan span_at(Address address) const;
  const Symbol* at(Address address) const { return span_at(address).symbol; }
  std::vector<const Symbol*> named(std::string_view name) const;
  std::string_view name_of(const Symbol& symbol) const;

 private:
  struct Entry {
    Symbol symbol;
    int rank = 0;
    Address limit = 0;
  };

  static bool has_better_name(const Entry& a, const Entry& b);

  LargeVector<Entry> entries_;  // with aliases, in no order
  LargeVector<Symbol> symbols_;
  std::vector<Address> starts_;           // of each symbol
  std::vector<std::uint32_t> enclosing_;  // for each symbol, an earlier one that holds its start
  std::pmr::monotonic_buffer_resource kept_;
  mutable std::mutex mutex_;
  mutable std::unordered_map<const char*, std::string> demangled_;
};

// A module whose symbols are in a table that is filled on first use.
class TableModule : public Module {
 public:
  using Loader = std::function<void(SymbolTable&)>;

  explicit TableModule(std::string path, Loader loader = {}, Bytes build_id = {})
      : path_(std::move(path)),
        build_id_(build_id.begin(), build_id.end()),
        loader_(std::move(loader)) {}

  const std::string& path() const override { return path_; }
  Bytes build_id() const override { return build_id_; }
  std::string problem() const override { return problem_; }
  std::span<const Symbol> symbols() const override { return table().all(); }
  SymbolSpan span_at(Address address) const override { return table().span_at(address); }
  std::string_view name_of(const Symbol& symbol) const override { return table().name_of(symbol); }
  std::vector<const Symbol*> symbols_named(std::string_view name) const override {
    return table().named(name);
  }

  void set_problem(std::string problem) { problem_ = std::move(problem); }

 private:
  const SymbolTable& table() const;

  std::string path_;
  std::vector<std::uint8_t> build_id_;
  std::string problem_;
  Loader loader_;
  mutable std::once_flag loaded_;
  mutable SymbolTable table_;
};

}  // namespace hwtrace::image
