#include "image/elf_symbols.h"

#include <gelf.h>

#include "base/bytes.h"

namespace hwtrace::image {
namespace {

Elf_Data* data_of(const ElfFile& file, std::size_t section) {
  return elf_getdata(elf_getscn(file.handle(), section), nullptr);
}

const Section* section_by_index(const ElfFile& file, std::size_t index) {
  return index - 1 < file.sections().size() ? &file.sections()[index - 1] : nullptr;
}

// Without a version such as "@@GLIBC_2.2.5".
std::string_view symbol_name(const ElfFile& file, const Section& table, const GElf_Sym& symbol) {
  const char* text = elf_strptr(file.handle(), table.link, symbol.st_name);
  const std::string_view name = text != nullptr ? text : "";
  return name.substr(0, name.find('@'));
}

// Names are read only for those that are wanted.
template <typename Want, typename Visit>
void for_each_elf_symbol(const ElfFile& file, Want is_wanted, Visit visit) {
  for (const Section& table : file.sections()) {
    if (table.type != SHT_SYMTAB && table.type != SHT_DYNSYM) continue;
    Elf_Data* data = data_of(file, table.index);
    GElf_Sym symbol;
    for (int i = 0; gelf_getsym(data, i, &symbol) != nullptr; ++i) {
      if (symbol.st_shndx != SHN_UNDEF && is_wanted(symbol))
        visit(symbol, symbol_name(file, table, symbol));
    }
  }
}

// The slot that an x86 stub jumps through, after an optional ENDBR and BND prefix.
Address x86_stub_slot(const ElfFile& file, Bytes stub, Address address) {
  std::size_t at = as_text(stub).starts_with("\xf3\x0f\x1e") ? 4 : 0;
  if (at < stub.size() && stub[at] == 0xf2) ++at;
  if (at + 6 > stub.size() || stub[at] != 0xff) return no_address;
  const auto displacement = load<std::int32_t>(&stub[at + 2]);
  if (stub[at + 1] == 0x25) {
    return file.machine() == EM_X86_64 ? address + at + 6 + displacement
                                       : static_cast<std::uint32_t>(displacement);
  }
  const Section* table = file.section(".got.plt");
  if (table == nullptr) table = file.section(".got");
  return stub[at + 1] == 0xa3 && table != nullptr ? table->address + displacement : no_address;
}

// The slot that an ADRP and LDR pair reads, after an optional BTI.
Address a64_stub_slot(Bytes stub, Address address) {
  const std::size_t at = as_text(stub).starts_with("\x5f\x24\x03\xd5") ? 4 : 0;
  if (stub.size() < at + 8) return no_address;
  const auto adrp = load<std::uint32_t>(&stub[at]);
  const auto ldr = load<std::uint32_t>(&stub[at + 4]);
  if ((adrp & 0x9f00001f) != 0x90000010 || (ldr & 0xffc003ff) != 0xf9400211) return no_address;
  const std::uint32_t pages = (adrp >> 5 & 0x7ffff) << 2 | (adrp >> 29 & 3);
  const std::int64_t distance = std::int64_t{static_cast<std::int32_t>(pages << 11)} * 2;
  return ((address + at) & ~(page_size - 1)) + distance + (ldr >> 10 & 0xfff) * 8;
}

}  // namespace

std::map<Address, std::string_view> slot_names(const ElfFile& file) {
  std::map<Address, std::string_view> names;
  std::multimap<Address, Address> slots_by_resolver;
  for (const Section& section : file.sections()) {
    const Section* symbols = section_by_index(file, section.link);
    if (section.type != SHT_RELA && section.type != SHT_REL) continue;
    Elf_Data* data = data_of(file, section.index);
    Elf_Data* symbol_data = symbols != nullptr ? data_of(file, symbols->index) : nullptr;
    GElf_Rela rela{};
    GElf_Rel rel{};
    for (int i = 0;; ++i) {
      if (section.type == SHT_REL && gelf_getrel(data, i, &rel) != nullptr) {
        rela = {rel.r_offset, rel.r_info, 0};
      } else if (gelf_getrela(data, i, &rela) == nullptr) {
        break;
      }
      GElf_Sym symbol;
      const auto index = static_cast<int>(GELF_R_SYM(rela.r_info));
      if (index != 0 && symbols != nullptr && gelf_getsym(symbol_data, index, &symbol) != nullptr) {
        // Data far outnumbers functions, and no stub or branch goes through it.
        if (GELF_ST_TYPE(symbol.st_info) != STT_OBJECT)
          names.insert_or_assign(names.end(), rela.r_offset, symbol_name(file, *symbols, symbol));
      } else if (file.machine() == EM_X86_64 && GELF_R_TYPE(rela.r_info) == R_X86_64_IRELATIVE) {
        slots_by_resolver.emplace(rela.r_addend, rela.r_offset);
      }
    }
  }
  if (slots_by_resolver.empty()) return names;
  const auto is_resolver = [](const GElf_Sym& symbol) {
    return GELF_ST_TYPE(symbol.st_info) == STT_GNU_IFUNC;
  };
  for_each_elf_symbol(file, is_resolver, [&](const GElf_Sym& symbol, std::string_view name) {
    for (auto [slot, end] = slots_by_resolver.equal_range(symbol.st_value); slot != end; ++slot) {
      std::string_view& known = names[slot->second];
      if (known.empty() || name.size() < known.size()) known = name;
    }
  });
  return names;
}

void add_function_symbols(const ElfFile& file, SymbolTable& table) {
  for (const Section& section : file.sections()) {
    if (section.type == SHT_SYMTAB || section.type == SHT_DYNSYM)
      table.expect(section.bytes.size() / sizeof(GElf_Sym));
  }
  const auto is_in_code = [&](const GElf_Sym& symbol) {
    const Section* section = section_by_index(file, symbol.st_shndx);
    return section != nullptr && section->executable;
  };
  for_each_elf_symbol(file, is_in_code, [&](const GElf_Sym& symbol, std::string_view name) {
    const Section* section = section_by_index(file, symbol.st_shndx);
    const unsigned type = GELF_ST_TYPE(symbol.st_info);
    const bool is_function = type == STT_FUNC || type == STT_GNU_IFUNC;
    if (name.empty()) return;
    // Assembly often leaves out the type. "$x" and the like are Arm's marks for code and data.
    if (!is_function && (type != STT_NOTYPE || name[0] == '$' || name.starts_with(".L"))) return;
    const Address start = symbol.st_value & (file.machine() == EM_ARM ? ~1ULL : ~0ULL);
    if (start - section->address >= section->size) return;
    const unsigned binding = GELF_ST_BIND(symbol.st_info);
    const int rank = (is_function ? 4 : 0) + (binding == STB_LOCAL ? 0 : 1);
    table.add({start, symbol.st_size, name}, rank, section->address + section->size);
  });
}

void add_plt_symbols(const ElfFile& file, SymbolTable& table) {
  std::optional<std::map<Address, std::string_view>> names;
  const bool is_x86 = file.machine() == EM_X86_64 || file.machine() == EM_386;
  for (const Section& section : file.sections()) {
    if (!section.executable || !(section.name.starts_with(".plt") || section.name == ".iplt")) {
      continue;
    }
    if (!names) names = slot_names(file);
    const Address end = section.address + section.bytes.size();
    const std::size_t step = is_x86 ? 8 : 4;
    // Each stub reaches to the next, so whatever precedes the first is the lazy binder.
    table.add({section.address, 0, section.name, SymbolKind::plt}, -1, end);
    for (std::size_t at = 0; at < section.bytes.size(); at += step) {
      const Bytes stub = section.bytes.subspan(at);
      const Address address = section.address + at;
      const auto name =
          names->find(is_x86 ? x86_stub_slot(file, stub, address) : a64_stub_slot(stub, address));
      if (name == names->end()) continue;
      table.add({address, 0, table.keep(name->second, "@plt"), SymbolKind::plt}, 0, end);
      if (!is_x86) at += step;
    }
  }
}

std::optional<Address> symbol_value(const ElfFile& file, std::string_view name) {
  const std::scoped_lock lock(file.libelf_mutex());
  std::optional<Address> value;
  for_each_elf_symbol(
      file, [](const GElf_Sym&) { return true; },
      [&](const GElf_Sym& symbol, std::string_view candidate) {
        if (candidate == name) value = symbol.st_value;
      });
  return value;
}

}  // namespace hwtrace::image
