#pragma once

#include <elfutils/libdw.h>

#include <memory>
#include <unordered_map>

#include "image/elf_file.h"
#include "image/file_finder.h"
#include "image/module.h"

namespace hwtrace::image {

bool has_dwarf(const ElfFile& file);

// A file's DWARF, read one compilation unit at a time. For one thread at a time.
// Module describes the results.
class DebugInfo {
 public:
  DebugInfo(const ElfFile& file, const FileFinder& finder);

  std::optional<SourceLine> line_at(Address address);
  std::vector<SourceFrame> frames_at(Address address);
  std::vector<LineRow> line_table();
  std::vector<SourceFunction> functions();
  bool inlines(std::string_view name);

 private:
  struct Extent {
    Address start = 0;
    Address end = 0;
    std::size_t index = 0;  // of a unit, or of a function in its unit
  };
  struct Unit {
    Dwarf_Die die;
    Dwarf_Die content;  // differs from `die` if the unit is split into a .dwo file
    bool is_indexed = false;
    std::vector<Dwarf_Die> functions;
    std::vector<Extent> extents;
  };

  static const Extent* extent_at(const std::vector<Extent>& extents, Address address);
  bool attach_shared_dwarf();
  bool may_open_split_file(Dwarf_Die& unit) const;
  bool is_code(Address address) const;
  void add_extents(Dwarf_Die& die, std::size_t index, std::vector<Extent>& extents) const;
  Unit& indexed(Unit& unit) const;
  std::string_view full_path(Unit& unit, const char* path);
  SourceLine source_of(Unit& unit, Dwarf_Line* line);
  SourceLine call_site_of(Unit& unit, Dwarf_Die& inlined);
  SourceFunction describe(Unit& unit, Dwarf_Die& function);

  using Handle = std::unique_ptr<Dwarf, int (*)(Dwarf*)>;

  const FileFinder& finder_;
  const ElfFile& file_;
  std::shared_ptr<const ElfFile> shared_file_;
  Handle shared_dwarf_{nullptr, dwarf_end};
  Handle dwarf_;
  std::vector<Unit> units_;
  std::vector<Extent> extents_;
  std::vector<Extent> code_;
  std::unordered_map<const char*, std::string> paths_;
  std::unordered_map<const char*, std::string> names_;
};

}  // namespace hwtrace::image
