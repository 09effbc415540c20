#include "image/symbol_table.h"

#include <algorithm>
#include <cctype>
#include <tuple>

#include "base/sorted_order.h"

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

std::string_view SymbolTable::keep(std::string_view name, std::string_view suffix) {
  const std::size_t size = name.size() + suffix.size();
  auto* kept = static_cast<char*>(kept_.allocate(size + 1, 1));
  *std::ranges::copy(suffix, std::ranges::copy(name, kept).out).out = 0;
  return {kept, size};
}

// Among equals, "malloc" is a better name than "__libc_malloc".
bool SymbolTable::has_better_name(const Entry& a, const Entry& b) {
  if (a.symbol.kind != b.symbol.kind) return a.symbol.kind < b.symbol.kind;
  const auto order = [](const Entry& entry) {
    const std::string_view name = entry.symbol.linkage_name;
    const std::size_t underscores = is_mangled(name) ? 0 : name.find_first_not_of('_');
    return std::tuple(-entry.rank, underscores, name.size(), name);
  };
  return order(a) < order(b);
}

void SymbolTable::finish() {
  const LargeVector<Rank> order = sorted_order(
      entries_.size(), [&](std::size_t index) { return Rank{entries_[index].symbol.start}; });
  symbols_.reserve(order.size());
  starts_.reserve(order.size());
  enclosing_.reserve(order.size());
  std::vector<std::uint32_t> open;
  for (auto next = order.begin(); next != order.end();) {
    const Entry* best = &entries_[next->index];
    std::uint64_t largest = best->symbol.size;
    while (++next != order.end() && next->value == best->symbol.start) {
      const Entry& alias = entries_[next->index];
      largest = std::max(largest, alias.symbol.size);
      if (has_better_name(alias, *best)) best = &alias;
    }
    Symbol symbol = best->symbol;
    // One unwind entry covers all stubs.
    if (symbol.kind != SymbolKind::plt) symbol.size = largest;
    while (!open.empty() && !holds(symbols_[open.back()], symbol.start)) open.pop_back();
    // A label or an unwind entry inside a function does not begin another one.
    if (!open.empty() && (symbol.size == 0 || symbol.kind == SymbolKind::unnamed)) continue;
    if (symbol.size == 0) {
      const Address limit = std::max(best->limit, symbol.start);
      symbol.size = (next == order.end() ? limit : std::min(limit, next->value)) - symbol.start;
    }
    enclosing_.push_back(open.empty() ? no_enclosing_symbol : open.back());
    open.push_back(symbols_.size());
    symbols_.push_back(symbol);
    starts_.push_back(symbol.start);
  }
}

SymbolSpan SymbolTable::span_at(Address address) const {
  const auto next = std::ranges::upper_bound(starts_, address);
  auto index = static_cast<std::uint32_t>(next - starts_.begin() - 1);
  SymbolSpan span{nullptr, next == starts_.begin() ? 0 : next[-1],
                  next == starts_.end() ? ~Address{0} : *next};
  for (; index != no_enclosing_symbol; index = enclosing_[index]) {
    const Symbol& symbol = symbols_[index];
    const Address end = symbol.start + std::min(symbol.size, ~symbol.start);
    if (holds(symbol, address)) return {&symbol, span.start, std::min(span.end, end)};
    span.start = std::max(span.start, end);
  }
  return span;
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
    if (!matches(linkage) &&
        !(is_mangled(linkage) && linkage.contains(hint) && matches(demangle(linkage)))) {
      continue;
    }
    const Symbol* symbol = at(entry.symbol.start);
    if (symbol == nullptr || symbol->start != entry.symbol.start) continue;
    found.push_back(symbol);
  }
  std::ranges::sort(found);
  found.erase(std::unique(found.begin(), found.end()), found.end());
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
