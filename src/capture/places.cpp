#include "capture/places.h"

#include <algorithm>
#include <filesystem>

#include "base/fail.h"
#include "base/text.h"

namespace hwtrace::capture {
namespace {

constexpr auto nowhere = std::string_view::npos;

// Takes "@file" off the end of `text` into the selector.
Place parse_place(std::string_view text, Selector& selector) {
  if (const auto at = text.find('@'); at != nowhere) {
    const std::string_view file = text.substr(at + 1);
    if (file.empty()) fail_usage("{}: a file name must follow the @", selector.option);
    if (!selector.file.empty() && selector.file != file) {
      fail_usage("{}: both ends of a range must be in one file", selector.option);
    }
    selector.file = file;
    text = text.substr(0, at);
  }
  if (text.empty())
    fail_usage("{}: a PLACE is symbol[+offset][@file] or a hex address", selector.option);
  const bool begins_with_digit = text[0] >= '0' && text[0] <= '9';
  const auto address = number_from(text, 16);
  // Short words such as "add" or "feed" are names.
  if (address && (begins_with_digit || text.size() >= 8)) return {"", *address};
  if (begins_with_digit) fail_usage("{}: '{}' is not a hex address", selector.option, text);
  const auto plus = text.rfind('+');
  const auto offset = plus == nowhere ? std::nullopt : number_from(text.substr(plus + 1), 10);
  if (!offset || plus == 0) return {std::string(text)};
  return {std::string(text.substr(0, plus)), *offset};
}

// File names and C++ operators hold dashes too.
std::size_t range_dash(std::string_view text) {
  const auto first_at = text.find('@');
  const auto last_at = text.rfind('@');
  if (first_at != last_at) {
    const auto dash = text.rfind('-', last_at);
    return dash > first_at ? dash : nowhere;
  }
  const auto dash = text.substr(0, first_at).find('-');
  return dash != nowhere && text.substr(0, dash).ends_with("operator") ? nowhere : dash;
}

Selector parse_selector(Selector::Role role, std::string_view name, std::string_view text) {
  Selector selector{role, fmt::format("{} {}", name, text)};
  if (selector.is_range() && text.starts_with('@') && text.size() > 1) {
    selector.file = text.substr(1);
    return selector;
  }
  const auto dash = selector.is_range() ? range_dash(text) : nowhere;
  const Place first = parse_place(text.substr(0, dash), selector);
  selector.first = first;
  if (dash == nowhere) {
    if (selector.is_range() && (first.symbol.empty() || first.offset != 0)) {
      fail_usage("{}: a RANGE is a symbol, @file or PLACE-PLACE", selector.option);
    }
    return selector;
  }
  const Place end = parse_place(text.substr(dash + 1), selector);
  selector.end = end;
  if (first.symbol == end.symbol && first.offset >= end.offset) {
    fail_usage("{}: the range is empty; its second PLACE is the first address outside it",
               selector.option);
  }
  return selector;
}

std::vector<const image::Symbol*> functions_named(const image::Module& module,
                                                  const std::string& name, bool with_parts) {
  std::vector<const image::Symbol*> found = module.symbols_named(name);
  std::erase_if(found, [](const auto* symbol) { return symbol->kind == image::SymbolKind::plt; });
  const auto is_part = [](const image::Symbol* symbol) {
    return symbol->linkage_name.find(".cold") != nowhere ||
           symbol->linkage_name.find(".part") != nowhere;
  };
  // A call enters the function itself, and would fire a trigger again in its parts.
  if (!with_parts && !std::ranges::all_of(found, is_part)) std::erase_if(found, is_part);
  return found;
}

std::optional<Address> only_address(const Selector& selector, const Place& place,
                                    const image::Module& module) {
  if (place.symbol.empty()) return place.offset;
  const auto found = functions_named(module, place.symbol, false);
  if (found.size() > 1) {
    fail("{}: {} is ambiguous, with {} functions of that name in {}; give an address",
         selector.option, place.symbol, found.size(), module.path());
  }
  if (found.empty()) return std::nullopt;
  return found[0]->start + place.offset;
}

}  // namespace

std::optional<AddressRange> Selector::absolute() const {
  if (!file.empty() || !first || !first->symbol.empty()) return std::nullopt;
  if (end && !end->symbol.empty()) return std::nullopt;
  return AddressRange{first->offset, end ? end->offset - 1 : first->offset};
}

bool Selector::applies_to(const std::string& path) const {
  if (file.empty() || file == path) return true;
  std::error_code missing;
  if (std::filesystem::equivalent(file, path, missing)) return true;
  // "libz" and "libz.so.1" both name libz.so.1.2.13.
  const std::string name = path.substr(path.rfind('/') + 1);
  return name == file || name.starts_with(file + '.');
}

std::vector<AddressRange> Selector::find_in(const image::Module& module) const {
  if (!first) return {{0, ~Address{0} >> 1}};
  if (end || first->symbol.empty() || first->offset != 0) {
    const auto from = only_address(*this, *first, module);
    const auto to = end ? only_address(*this, *end, module) : from;
    if (!from || !to) return {};
    if (end && *to <= *from) fail("{}: the range ends before it begins", option);
    return {{*from, end ? *to - 1 : *from}};
  }
  std::vector<AddressRange> ranges;
  for (const image::Symbol* symbol : functions_named(module, first->symbol, is_range())) {
    const std::uint64_t size = is_range() ? std::max<std::uint64_t>(symbol->size, 1) : 1;
    ranges.push_back({symbol->start, symbol->start + size - 1});
  }
  return ranges;
}

std::vector<Selector> selectors_of(const RecordOptions& options) {
  std::vector<Selector> selectors;
  const auto add = [&](Selector::Role role, const char* name,
                       const std::vector<std::string>& texts) {
    for (const std::string& text : texts) selectors.push_back(parse_selector(role, name, text));
  };
  add(Selector::Role::filter, "--filter", options.filters);
  add(Selector::Role::stop_in, "--stop-in", options.stop_in);
  add(Selector::Role::start, "--start-at", options.start_at);
  add(Selector::Role::stop, "--stop-at", options.stop_at);
  add(Selector::Role::snapshot, "--snapshot-at", options.snapshot_at);
  return selectors;
}

}  // namespace hwtrace::capture
