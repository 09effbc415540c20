#include "image/debug_info.h"

#include <dwarf.h>
#include <elfutils/libdwelf.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <utility>

namespace hwtrace::image {
namespace {

constexpr int max_die_depth = 256;
// Where LLVM notes the discriminator of an inlined call.
constexpr unsigned gnu_discriminator = 0x2136;

std::uint32_t number_in(Dwarf_Die& die, unsigned name) {
  Dwarf_Attribute attribute;
  Dwarf_Word value = 0;
  dwarf_formudata(dwarf_attr_integrate(&die, name, &attribute), &value);
  return static_cast<std::uint32_t>(value);
}

const char* text_in(Dwarf_Die& die, unsigned name) {
  Dwarf_Attribute attribute;
  return dwarf_formstring(dwarf_attr_integrate(&die, name, &attribute));
}

// The file that an attribute numbers, in the table of the unit that holds the attribute.
// dwarf_decl_file() would miss DWARF 5's file 0.
const char* file_in(Dwarf_Die& die, unsigned name) {
  Dwarf_Attribute attribute;
  Dwarf_Word index = 0;
  Dwarf_Die unit;
  Dwarf_Files* files = nullptr;
  if (dwarf_formudata(dwarf_attr_integrate(&die, name, &attribute), &index) != 0 ||
      dwarf_cu_die(attribute.cu, &unit, nullptr, nullptr, nullptr, nullptr, nullptr, nullptr) ==
          nullptr ||
      dwarf_getsrcfiles(&unit, &files, nullptr) != 0) {
    return nullptr;
  }
  return dwarf_filesrc(files, index, nullptr, nullptr);
}

// Calls `visit` for each entry below `parent`, and goes into those for which it returns true.
template <typename Visit>
void walk_dies(Dwarf_Die& parent, const Visit& visit, int depth = 0) {
  Dwarf_Die die;
  if (depth > max_die_depth || dwarf_child(&parent, &die) != 0) return;
  do {
    if (visit(die)) walk_dies(die, visit, depth + 1);
  } while (dwarf_siblingof(&die, &die) == 0);
}

}  // namespace

bool has_dwarf(const ElfFile& file) {
  return file.section(".debug_info") != nullptr || file.section(".zdebug_info") != nullptr;
}

DebugInfo::DebugInfo(const ElfFile& file, const FileFinder& finder)
    : finder_(finder),
      file_(file),
      dwarf_(dwarf_begin_elf(file.handle(), DWARF_C_READ, nullptr), dwarf_end) {
  for (const Section& section : file_.sections()) {
    if (section.executable) code_.push_back({section.address, section.address + section.size});
  }
  std::ranges::sort(code_, {}, &Extent::start);
  if (dwarf_ == nullptr || !attach_shared_dwarf()) return;
  // Clang writes no .debug_aranges, so the units are indexed by their own ranges.
  Unit unit{};
  std::uint8_t type = 0;
  for (Dwarf_CU* at = nullptr;
       dwarf_get_units(dwarf_.get(), at, &at, nullptr, &type, &unit.die, nullptr) == 0;) {
    if (type != DW_UT_compile && type != DW_UT_skeleton) continue;
    unit.content = unit.die;
    add_extents(unit.die, units_.size(), extents_);
    units_.push_back(unit);
  }
  std::ranges::stable_sort(extents_, {}, &Extent::start);
}

// Unless it is given that file, libdw opens whatever lies at the path that the DWARF names.
bool DebugInfo::attach_shared_dwarf() {
  const char* path = nullptr;
  const void* id = nullptr;
  const ssize_t id_size = dwelf_dwarf_gnu_debugaltlink(dwarf_.get(), &path, &id);
  if (id_size <= 0) return true;
  shared_file_ = finder_.find_shared_dwarf(
      file_, path, {static_cast<const std::uint8_t*>(id), static_cast<std::size_t>(id_size)});
  if (shared_file_ == nullptr) {
    std::error_code ignored;
    return !std::filesystem::exists(path, ignored);
  }
  shared_dwarf_.reset(dwarf_begin_elf(shared_file_->handle(), DWARF_C_READ, nullptr));
  // That file must not lead on to a third.
  if (shared_dwarf_ == nullptr ||
      dwelf_dwarf_gnu_debugaltlink(shared_dwarf_.get(), &path, &id) > 0) {
    return false;
  }
  dwarf_setalt(dwarf_.get(), shared_dwarf_.get());
  return true;
}

// libdw cannot be given a .dwo file, but only be let to open it.
bool DebugInfo::may_open_split_file(Dwarf_Die& unit) const {
  Dwarf_Attribute attribute;
  const auto own_text = [&](unsigned name) {
    const char* text = dwarf_formstring(dwarf_attr(&unit, name, &attribute));
    return std::filesystem::path(text != nullptr ? text : "");
  };
  return std::ranges::all_of(std::array{DW_AT_dwo_name, DW_AT_GNU_dwo_name}, [&](unsigned name) {
    const std::filesystem::path file = own_text(name);
    return file.empty() || finder_.is_safe_to_open(own_text(DW_AT_comp_dir) / file);
  });
}

const DebugInfo::Extent* DebugInfo::extent_at(const std::vector<Extent>& extents, Address address) {
  const auto next = std::ranges::upper_bound(extents, address, {}, &Extent::start);
  return next != extents.begin() && address < std::prev(next)->end ? &*std::prev(next) : nullptr;
}

// The linker leaves the entries of dropped code at address 0 or thereabouts.
bool DebugInfo::is_code(Address address) const { return extent_at(code_, address) != nullptr; }

void DebugInfo::add_extents(Dwarf_Die& die, std::size_t index, std::vector<Extent>& extents) const {
  Dwarf_Addr base = 0;
  Dwarf_Addr start = 0;
  Dwarf_Addr end = 0;
  for (std::ptrdiff_t at = 0; (at = dwarf_ranges(&die, at, &base, &start, &end)) > 0;) {
    if (start < end && is_code(start)) extents.push_back({start, end, index});
  }
}

DebugInfo::Unit& DebugInfo::indexed(Unit& unit) const {
  if (std::exchange(unit.is_indexed, true)) return unit;
  Dwarf_Die split{};
  if (may_open_split_file(unit.die)) {
    dwarf_cu_info(unit.die.cu, nullptr, nullptr, nullptr, &split, nullptr, nullptr, nullptr);
  }
  if (split.addr != nullptr) unit.content = split;
  walk_dies(unit.content, [&](Dwarf_Die& die) {
    const int tag = dwarf_tag(&die);
    if (tag != DW_TAG_subprogram) return tag != DW_TAG_inlined_subroutine;
    const std::size_t known = unit.extents.size();
    add_extents(die, unit.functions.size(), unit.extents);
    if (unit.extents.size() > known) unit.functions.push_back(die);
    return true;
  });
  std::ranges::stable_sort(unit.extents, {}, &Extent::start);
  return unit;
}

std::string_view DebugInfo::full_path(Unit& unit, const char* path) {
  if (path == nullptr) return {};
  const auto [entry, is_new] = paths_.try_emplace(path);
  if (is_new) {
    const char* folder = text_in(unit.die, DW_AT_comp_dir);
    // libdw has put the folder in front already, which shows only if that is relative.
    const bool lacks_folder = folder != nullptr && !std::string_view(path).starts_with(folder);
    entry->second = (std::filesystem::path(lacks_folder ? folder : "") / path).lexically_normal();
  }
  return entry->second;
}

SourceLine DebugInfo::source_of(Unit& unit, Dwarf_Line* line) {
  int number = 0;
  int column = 0;
  unsigned discriminator = 0;
  dwarf_lineno(line, &number);
  dwarf_linecol(line, &column);
  dwarf_linediscriminator(line, &discriminator);
  return {full_path(unit, dwarf_linesrc(line, nullptr, nullptr)),
          static_cast<std::uint32_t>(number), static_cast<std::uint32_t>(column), discriminator};
}

SourceLine DebugInfo::call_site_of(Unit& unit, Dwarf_Die& inlined) {
  return {full_path(unit, file_in(inlined, DW_AT_call_file)), number_in(inlined, DW_AT_call_line),
          number_in(inlined, DW_AT_call_column), number_in(inlined, gnu_discriminator)};
}

SourceFunction DebugInfo::describe(Unit& unit, Dwarf_Die& function) {
  const char* linkage_name = nullptr;
  for (const unsigned name : {DW_AT_linkage_name, DW_AT_MIPS_linkage_name, DW_AT_name}) {
    if (linkage_name == nullptr) linkage_name = text_in(function, name);
  }
  if (linkage_name == nullptr) linkage_name = "";
  const auto [name, is_new] = names_.try_emplace(linkage_name);
  if (is_new) name->second = demangle(linkage_name);
  Dwarf_Addr entry = 0;
  Dwarf_Addr ignored = 0;
  if (dwarf_entrypc(&function, &entry) != 0) {
    Dwarf_Addr base = 0;
    dwarf_ranges(&function, 0, &base, &entry, &ignored);
  }
  return {name->second, linkage_name, full_path(unit, file_in(function, DW_AT_decl_file)),
          number_in(function, DW_AT_decl_line), entry};
}

std::optional<SourceLine> DebugInfo::line_at(Address address) {
  const Extent* extent = extent_at(extents_, address);
  if (extent == nullptr) return std::nullopt;
  Unit& unit = units_[extent->index];
  Dwarf_Line* line = dwarf_getsrc_die(&unit.die, address);
  if (line == nullptr) return std::nullopt;
  return source_of(unit, line);
}

std::vector<SourceFrame> DebugInfo::frames_at(Address address) {
  const Extent* in_unit = extent_at(extents_, address);
  if (in_unit == nullptr) return {};
  Unit& unit = indexed(units_[in_unit->index]);
  const Extent* in_function = extent_at(unit.extents, address);
  if (in_function == nullptr) return {};
  Dwarf_Die& outermost = unit.functions[in_function->index];
  std::vector<SourceFrame> frames{{describe(unit, outermost), {}}};
  walk_dies(outermost, [&](Dwarf_Die& die) {
    const int tag = dwarf_tag(&die);
    if (tag != DW_TAG_inlined_subroutine && tag != DW_TAG_lexical_block) return false;
    const bool has_ranges = dwarf_hasattr(&die, DW_AT_low_pc) || dwarf_hasattr(&die, DW_AT_ranges);
    if (!has_ranges) return tag == DW_TAG_lexical_block;
    if (dwarf_haspc(&die, address) != 1) return false;
    if (tag == DW_TAG_inlined_subroutine) {
      frames.back().position = call_site_of(unit, die);
      frames.push_back({describe(unit, die), {}});
    }
    return true;
  });
  frames.back().position = line_at(address).value_or(SourceLine{});
  std::ranges::reverse(frames);
  return frames;
}

std::vector<LineRow> DebugInfo::line_table() {
  std::vector<LineRow> rows;
  for (Unit& unit : units_) {
    Dwarf_Lines* lines = nullptr;
    std::size_t count = 0;
    if (dwarf_getsrclines(&unit.die, &lines, &count) != 0) continue;
    for (std::size_t i = 0; i + 1 < count; ++i) {
      Dwarf_Line* line = dwarf_onesrcline(lines, i);
      LineRow row;
      bool ends_sequence = false;
      dwarf_lineendsequence(line, &ends_sequence);
      dwarf_lineaddr(line, &row.start);
      // Copies of an inline function in several units all point at the one that was kept.
      const Extent* extent = extent_at(extents_, row.start);
      if (ends_sequence || extent == nullptr || &units_[extent->index] != &unit) continue;
      dwarf_lineaddr(dwarf_onesrcline(lines, i + 1), &row.end);
      dwarf_linebeginstatement(line, &row.is_statement);
      row.end = std::min(row.end, extent->end);
      row.source = source_of(unit, line);
      rows.push_back(row);
    }
  }
  std::ranges::stable_sort(rows, {}, &LineRow::start);
  return rows;
}

std::vector<SourceFunction> DebugInfo::functions() {
  std::vector<SourceFunction> all;
  for (Unit& unit : units_) {
    for (Dwarf_Die& function : indexed(unit).functions) all.push_back(describe(unit, function));
  }
  std::ranges::stable_sort(all, {}, &SourceFunction::entry);
  const auto same_entry = [](const auto& a, const auto& b) { return a.entry == b.entry; };
  all.erase(std::unique(all.begin(), all.end(), same_entry), all.end());
  return all;
}

bool DebugInfo::inlines(std::string_view name) {
  bool found = false;
  for (Unit& unit : units_) {
    walk_dies(indexed(unit).content, [&](Dwarf_Die& die) {
      if (!found && dwarf_tag(&die) == DW_TAG_inlined_subroutine) {
        const char* plain = text_in(die, DW_AT_name);
        found = plain != nullptr && name.ends_with(plain) &&
                (name == plain || describe(unit, die).name == name);
      }
      return !found;
    });
    if (found) break;
  }
  return found;
}

}  // namespace hwtrace::image
