#include "capture/soft/loader.h"

#include <elf.h>

#include <algorithm>
#include <array>

#include "base/bytes.h"
#include "base/fail.h"
#include "capture/process.h"
#include "image/elf_file.h"

namespace hwtrace::capture::soft {
namespace {

// A Module would index every name, at each exec.
std::optional<std::uint64_t> file_offset_of_hook(const image::ElfFile& file) {
  constexpr std::string_view name("_dl_debug_state", sizeof "_dl_debug_state");
  for (const auto& [table, strings] : {std::pair(".dynsym", ".dynstr"), {".symtab", ".strtab"}}) {
    if (!file.section(table) || !file.section(strings)) continue;
    const std::string_view names = as_text(file.section(strings)->bytes);
    for (Bytes rest = file.section(table)->bytes; rest.size() >= sizeof(Elf64_Sym);
         rest = rest.subspan(sizeof(Elf64_Sym))) {
      const auto symbol = load<Elf64_Sym>(rest.data());
      if (symbol.st_shndx == SHN_UNDEF || symbol.st_name >= names.size()) continue;
      if (!names.substr(symbol.st_name).starts_with(name)) continue;
      if (const image::Segment* segment = file.segment_at(symbol.st_value)) {
        return symbol.st_value - segment->address + segment->offset;
      }
    }
  }
  return std::nullopt;
}

bool links_leak_sanitizer(const image::ElfFile& program) {
  const image::Section* const strings = program.section(".dynstr");
  const std::string_view names = strings ? as_text(strings->bytes) : "";
  return std::ranges::any_of(std::array{"__asan_init", "__lsan_init", "liblsan.so"},
                             [&](const char* name) { return names.contains(name); });
}

}  // namespace

Loader find_loader(pid_t tid) {
  const std::string program = link_target(fmt::format("/proc/{}/exe", tid));
  Loader loader;
  for (const MemoryRegion& region : memory_regions(tid)) {
    const bool is_linker = region.path.find("/ld-") == region.path.rfind('/');
    if (!region.executable || region.inode == 0 || (!is_linker && region.path != program)) continue;
    try {
      const image::ElfFile file(path_to_open(tid, region));
      loader.checks_for_leaks |= links_leak_sanitizer(file);
      if (!is_linker && file.section(".interp")) continue;
      const auto offset = file_offset_of_hook(file);
      if (!offset || *offset - region.file_offset >= region.end - region.start) continue;
      loader.hook = region.start + *offset - region.file_offset;
      if (is_linker) loader.code = AddressRange{region.start, region.end - 1};
    } catch (const Error&) {
      // It has no hook that can be found.
    }
  }
  return loader;
}

}  // namespace hwtrace::capture::soft
