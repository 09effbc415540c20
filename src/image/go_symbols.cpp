#include "image/go_symbols.h"

#include <array>

#include "base/cursor.h"

namespace hwtrace::image {
namespace {

// See pcHeader, functab and _func in Go's runtime package.
constexpr std::uint32_t go_1_18_magic = 0xfffffff0;
constexpr std::uint32_t go_1_20_magic = 0xfffffff1;
enum GoHeaderWord {
  function_count,
  text_start = 2,
  names_offset,
  functions_offset = 7,
  header_words
};

}  // namespace

void add_go_symbols(const ElfFile& file, SymbolTable& table) try {
  const Section* section = file.section(".gopclntab");
  if (section == nullptr) section = file.section(".data.rel.ro.gopclntab");
  const Section* text = file.section(".text");
  if (section == nullptr || text == nullptr || !file.is_64_bit()) return;
  const auto at = [&](std::uint64_t offset) {
    Cursor in(section->bytes, "Go's table of functions");
    in.skip(offset);
    return in;
  };
  const auto magic = at(0).read<std::uint32_t>();
  if (magic != go_1_18_magic && magic != go_1_20_magic) return;
  const auto header = at(8).read<std::array<std::uint64_t, header_words>>();
  const Address base = header[text_start] != 0 ? header[text_start] : text->address;

  for (std::uint64_t i = 0; i < header[function_count]; ++i) {
    const auto [start, details, end] =
        at(header[functions_offset] + 8 * i).read<std::array<std::uint32_t, 3>>();
    const auto name_offset = at(header[functions_offset] + details + 4).read<std::uint32_t>();
    Cursor name = at(header[names_offset] + name_offset);
    constexpr std::size_t longest_name = 4096;
    if (end > start)
      table.add(
          {base + start, end - start, name.padded_text(std::min(name.remaining(), longest_name))},
          1);
  }
} catch (const Error&) {
  return;
}

}  // namespace hwtrace::image
