#include "image/symbol_table.h"

#include <algorithm>
#include <cctype>
#include <tuple>

namespace hwtrace::image {
namespace {

constexpr std::uint32_t no_enclosing_symbol = ~std::uint32_t{0};

bool is_mangled(std::string_view name) { return name.starts_with("_Z") || name.starts_with("_R"); }

bool holds(const Symbol& symbol, Address address) { return address - symbol.start < symbol.size; }

// A word that any mangled form of `name` contains, so that most symbols need no demangling.
std::string_view mangled_hint(std::string_view name) {
  if (name.find_first_of("<({ ") != std::string_view::npos) return {};
  const std::string_view last = name.substr(name.rfind(':') + 1);
  const bool is_word = std::ranges::all_of(
      last, [](unsigned char letter) { return std::isalnum(letter) != 0 || letter == '_'; });
  return is_word ? last : std::string_view{};
}

}  // namespace

void SymbolTable::add(const Symbol& symbol, int rank, Address limit) {
  entries_.push_back({symbol, rank, limit});
}

std::string_view SymbolTable::keep(std::string name) { return kept_.emplace_back(std::move(name)); }

void SymbolTable::finish() {
  // Among equals, "malloc" is a better name than "__libc_malloc".
  const auto order = [](const Entry& entry) {
    const std::string_view name = entry.symbol.linkage_name;
    const std::size_t underscores = is_mangled(name) ? 0 : name.find_first_not_of('_');
    return std::tuple(entry.symbol.kind, -entry.rank, underscores, name.size(), name);
  };
  std::ranges::sort(entries_, [&](const Entry& a, const Entry& b) {
    return a.symbol.start != b.symbol.start ? a.symbol.start < b.symbol.start : order(a) < order(b);
  });
  std::vector<std::uint32_t> open;
  for (auto entry = entries_.begin(); entry != entries_.end();) {
    Symbol symbol = entry->symbol;
    const Address limit = std::max(entry->limit, symbol.start);
    for (; entry != entries_.end() && entry->symbol.start == symbol.start; ++entry) {
      // One unwind entry covers all stubs.
      if (symbol.kind != SymbolKind::plt) symbol.size = std::max(symbol.size, entry->symbol.size);
    }
    while (!open.empty() && !holds(symbols_[open.back()], symbol.start)) open.pop_back();
    // A label or an unwind entry inside a function does not begin another one.
    if (!open.empty() && (symbol.size == 0 || symbol.kind == SymbolKind::unnamed)) continue;
    if (symbol.size == 0) {
      symbol.size =
          (entry == entries_.end() ? limit : std::min(limit, entry->symbol.start)) - symbol.start;
    }
    enclosing_.push_back(open.empty() ? no_enclosing_symbol : open.back());
    open.push_back(symbols_.size());
    symbols_.push_back(symbol);
  }
}

const Symbol* SymbolTable::at(Address address) const {
  const auto next = std::ranges::upper_bound(symbols_, address, {}, &Symbol::start);
  auto index = static_cast<std::uint32_t>(next - symbols_.begin() - 1);
  while (index != no_enclosing_symbol && !holds(symbols_[index], address)) {
    index = enclosing_[index];
  }
  return index == no_enclosing_symbol ? nullptr : &symbols_[index];
}

std::vector<const Symbol*> SymbolTable::named(std::string_view name) const {
  const auto matches = [&](std::string_view candidate) {
    return candidate.starts_with(name) &&
           (candidate == name || without_clone_suffix(candidate) == name);
  };
  const std::string_view hint = mangled_hint(without_clone_suffix(name));
  std::vector<const Symbol*> found;
  for (const Entry& entry : entries_) {
    const std::string_view linkage = entry.symbol.linkage_name;
    if (!matches(linkage) && !(is_mangled(linkage) && linkage.find(hint) != std::string::npos &&
                               matches(demangle(linkage)))) {
      continue;
    }
    const Symbol* symbol = at(entry.symbol.start);
    if (symbol == nullptr || symbol->start != entry.symbol.start) continue;
    if (found.empty() || found.back() != symbol) found.push_back(symbol);
  }
  return found;
}

std::string_view SymbolTable::name_of(const Symbol& symbol) const {
  if (!is_mangled(symbol.linkage_name)) return symbol.linkage_name;
  const std::scoped_lock lock(mutex_);
  const auto [entry, is_new] = demangled_.try_emplace(symbol.linkage_name.data());
  if (is_new) entry->second = demangle(symbol.linkage_name);
  return entry->second;
}

const SymbolTable& TableModule::table() const {
  std::call_once(loaded_, [this] {
    if (loader_) loader_(table_);
    table_.finish();
  });
  return table_;
}

}  // namespace hwtrace::image
