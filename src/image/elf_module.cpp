#include "image/elf_module.h"

#include <fmt/core.h>

#include <array>
#include <charconv>

#include "hwtrace/error.h"
#include "image/debug_info.h"
#include "image/elf_symbols.h"
#include "image/file_finder.h"
#include "image/go_symbols.h"
#include "image/unwind_info.h"

namespace hwtrace::image {

ElfModule::ElfModule(std::string path, Bytes recorded_build_id, Locator locator,
                     const FileFinder& finder)
    : TableModule(
          std::move(path), [this](SymbolTable& table) { load_symbols(table); }, recorded_build_id),
      locator_(std::move(locator)),
      finder_(finder) {}

ElfModule::~ElfModule() = default;

const ElfFile* ElfModule::file() const {
  std::call_once(located_, [this] {
    try {
      file_ = locator_();
    } catch (const Error& error) {
      failure_ = error.what();
    }
  });
  return file_.get();
}

const ElfFile* ElfModule::debug_file() const {
  std::call_once(debug_located_, [this] {
    if (file() == nullptr) return;
    if (!has_dwarf(*file_)) debug_file_ = finder_.find_debug_file(*file_, path());
    if (debug_file_ == nullptr) debug_file_ = file_;
  });
  return debug_file_.get();
}

void ElfModule::load_symbols(SymbolTable& table) const {
  if (debug_file() == nullptr) return;
  const std::scoped_lock lock(file_->libelf_mutex());
  if (debug_file_ != file_) add_function_symbols(*debug_file_, table);
  add_function_symbols(*file_, table);
  add_plt_symbols(*file_, table);
  if (debug_file_->section(".symtab") != nullptr) return;
  add_go_symbols(*file_, table);
  const std::vector<UnwindEntry> entries = unwind_entries(*file_);
  table.expect(entries.size());
  for (const UnwindEntry& entry : entries) {
    std::array<char, 16> digits;
    const char* end = std::to_chars(digits.begin(), digits.end(), entry.start, 16).ptr;
    table.add({entry.start, entry.size, table.keep("sub_", {digits.data(), end}),
               SymbolKind::unnamed, entry.has_frame});
  }
}

template <typename Ask>
auto ElfModule::with_dwarf(Ask ask) const {
  if (debug_file() == nullptr) return decltype(ask(*dwarf_)){};
  const std::scoped_lock lock(file_->libelf_mutex());
  if (dwarf_ == nullptr) dwarf_ = std::make_unique<DebugInfo>(*debug_file_, finder_);
  return ask(*dwarf_);
}

Bytes ElfModule::bytes_at(std::uint64_t offset) const {
  return file() != nullptr ? file_->bytes_at(offset) : Bytes{};
}

std::string ElfModule::why_missing() const {
  if (file() == nullptr) return failure_;
  return fmt::format("{} ends before that address; supply the whole file with --elf FILE",
                     file_->name());
}

Bytes ElfModule::build_id() const {
  const Bytes recorded = TableModule::build_id();
  return recorded.empty() && file() != nullptr ? file_->build_id() : recorded;
}

std::optional<SourceLine> ElfModule::line_at(Address address) const {
  return with_dwarf([&](DebugInfo& dwarf) { return dwarf.line_at(address); });
}

std::vector<SourceFrame> ElfModule::frames_at(Address address) const {
  return with_dwarf([&](DebugInfo& dwarf) { return dwarf.frames_at(address); });
}

std::vector<LineRow> ElfModule::line_table() const {
  return with_dwarf([](DebugInfo& dwarf) { return dwarf.line_table(); });
}

std::vector<SourceFunction> ElfModule::source_functions() const {
  return with_dwarf([](DebugInfo& dwarf) { return dwarf.functions(); });
}

bool ElfModule::inlines(std::string_view name) const {
  return with_dwarf([&](DebugInfo& dwarf) { return dwarf.inlines(name); });
}

std::string_view ElfModule::import_name(Address slot) const {
  std::call_once(imports_read_, [this] {
    if (file() == nullptr) return;
    const std::scoped_lock lock(file_->libelf_mutex());
    imports_ = slot_names(*file_);
  });
  const auto found = imports_.find(slot);
  return found != imports_.end() ? found->second : "";
}

std::span<const LandingPad> ElfModule::landing_pads() const {
  std::call_once(pads_read_, [this] {
    if (file() != nullptr) landing_pads_ = read_landing_pads(*file_);
  });
  return landing_pads_;
}

Bytes ElfModule::file_code_at(Address address) const {
  return file() != nullptr ? file_->loaded_at(address) : Bytes{};
}

std::optional<std::uint64_t> ElfModule::offset_of(Address address) const {
  const Segment* segment = file() != nullptr ? file_->segment_at(address) : nullptr;
  if (segment == nullptr) return std::nullopt;
  return address - segment->address + segment->offset;
}

Address ElfModule::address_of(std::uint64_t offset, std::uint64_t size) const {
  if (file() == nullptr) return offset;
  // Segments can share a page of the file, so the offset alone does not tell which is meant.
  const Segment* best = nullptr;
  for (const Segment& segment : file_->segments()) {
    if (segment.offset >= offset + size || offset >= segment.offset + segment.size) continue;
    if (best == nullptr || (segment.executable && !best->executable)) best = &segment;
  }
  return best != nullptr ? best->address - best->offset + offset : offset;
}

Address ElfModule::base() const {
  if (file() == nullptr || file_->segments().empty()) return 0;
  return file_->segments().front().address - file_->segments().front().offset;
}

std::unique_ptr<Module> open_elf(const std::string& path) {
  static const FileFinder this_machine;
  return std::make_unique<ElfModule>(
      path, Bytes{}, [file = std::make_shared<const ElfFile>(path)] { return file; }, this_machine);
}

}  // namespace hwtrace::image
