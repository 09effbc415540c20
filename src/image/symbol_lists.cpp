#include "image/symbol_lists.h"

#include <algorithm>

#include "base/text.h"

namespace hwtrace::image {
namespace {

// The last function of a module has no symbol after it to end it.
constexpr std::uint64_t longest_kernel_function = 1 << 20;
// A logger may have put words of its own in front of a line.
constexpr int max_prefix_words = 8;

// Calls parse(number, rest) for each line, from each hex number on, until it returns true.
template <typename Parse>
void for_each_listed(std::string_view text, Parse parse) {
  while (!text.empty()) {
    std::string_view line = take_line(text);
    for (int word = 0; word < max_prefix_words && !line.empty(); ++word) {
      const std::string_view first = take_word(line);
      if (first.starts_with('#')) break;
      const auto number = number_from(first, 16);
      if (number && parse(*number, line)) break;
    }
  }
}

}  // namespace

Kallsyms::Kallsyms(std::string_view text) {
  for_each_listed(text, [&](Address address, std::string_view rest) {
    const std::string_view type = take_word(rest);
    const std::string_view name = take_word(rest);
    if (type.size() != 1 || name.empty()) return false;
    // Without privilege, every address reads as 0.
    if (address != 0) entries_.push_back({address, name, type[0]});
    return true;
  });
  std::ranges::stable_sort(entries_, {}, &Entry::address);
}

std::optional<Address> Kallsyms::address_of(std::string_view name) const {
  const auto found = std::ranges::find(entries_, name, &Entry::name);
  return found == entries_.end() ? std::nullopt : std::optional(found->address);
}

void Kallsyms::fill(SymbolTable& table, Address start, Address end) const {
  for (auto entry = std::ranges::lower_bound(entries_, start, {}, &Entry::address);
       entry != entries_.end() && entry->address < end; ++entry) {
    if (!std::string_view("tTwW").contains(entry->type)) continue;
    const auto next =
        std::ranges::upper_bound(entry, entries_.end(), entry->address, {}, &Entry::address);
    const std::uint64_t room =
        (next == entries_.end() ? end : std::min(end, next->address)) - entry->address;
    // Marks of sections, such as _stext, share their address with the first function there.
    const bool is_mark = entry->name.ends_with("text") || entry->name.ends_with("text_start");
    table.add({entry->address, std::min(room, longest_kernel_function), entry->name},
              is_mark              ? -1
              : entry->type == 'T' ? 1
                                   : 0);
  }
}

void add_perf_map(std::string_view text, SymbolTable& table) {
  int rank = 0;
  for_each_listed(text, [&](Address start, std::string_view rest) {
    const auto size = number_from(take_word(rest), 16);
    if (!size || rest.empty()) return false;
    if (*size != 0) table.add({start, *size, trimmed(rest)}, ++rank);
    return true;
  });
}

}  // namespace hwtrace::image
