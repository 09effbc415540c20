#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>

#include "image/elf_file.h"
#include "image/symbol_table.h"

namespace hwtrace::image {

class DebugInfo;
class FileFinder;

// An executable or library that is looked for on first use. As Code, its offsets are the file's.
class ElfModule final : public TableModule, public Code {
 public:
  // Gives the file, or throws an Error that says why it is missing and what supplies it.
  using Locator = std::function<std::shared_ptr<const ElfFile>()>;

  // `finder` gives the separate files with its symbols and DWARF, and must outlive this.
  ElfModule(std::string path, Bytes recorded_build_id, Locator locator, const FileFinder& finder);
  ~ElfModule() override;

  const ElfFile* file() const;  // null if it is missing

  Bytes bytes_at(std::uint64_t offset) const override;
  std::string why_missing() const override;

  Bytes build_id() const override;
  std::string problem() const override { return file() == nullptr ? failure_ : ""; }
  std::optional<SourceLine> line_at(Address address) const override;
  std::vector<SourceFrame> frames_at(Address address) const override;
  std::vector<LineRow> line_table() const override;
  std::vector<SourceFunction> source_functions() const override;
  bool inlines(std::string_view name) const override;
  std::span<const LandingPad> landing_pads() const override;
  std::string_view import_name(Address slot) const override;
  Bytes file_code_at(Address address) const override;
  std::optional<std::uint64_t> offset_of(Address address) const override;
  Address address_of(std::uint64_t offset, std::uint64_t size) const override;
  Address base() const override;

 private:
  const ElfFile* debug_file() const;
  void load_symbols(SymbolTable& table) const;
  // The result of `ask`, or an empty one if there is no DWARF.
  template <typename Ask>
  auto with_dwarf(Ask ask) const;

  Locator locator_;
  const FileFinder& finder_;
  mutable std::once_flag located_, debug_located_, pads_read_, imports_read_;
  mutable std::shared_ptr<const ElfFile> file_, debug_file_;
  mutable std::string failure_;
  mutable std::vector<LandingPad> landing_pads_;
  mutable std::map<Address, std::string_view> imports_;
  mutable std::unique_ptr<DebugInfo> dwarf_;
};

}  // namespace hwtrace::image
