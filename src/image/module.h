#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "hwtrace/types.h"

namespace hwtrace::image {

struct Symbol {
  Address start = 0;  // a module address
  std::uint64_t size = 0;
  std::string_view linkage_name;
};

struct SourceLine {
  std::string_view file;
  std::uint32_t line = 0;
  std::uint32_t column = 0;
  std::uint32_t discriminator = 0;
};

// A body of code and what is known about it: an ELF file, a kernel, a core, JIT or raw code.
// A "module address" is the link-time one in an executable or library, else the run-time one.
// Safe to use from several threads. Symbols and DWARF are read on first use.
class Module {
 public:
  virtual ~Module() = default;

  virtual const std::string& path() const = 0;  // as the recording names it
  virtual Bytes build_id() const = 0;
  virtual std::span<const Symbol> symbols() const = 0;  // functions, by ascending address
  virtual const Symbol* symbol_at(Address module_address) const = 0;
  // Demangled, without the parameter list.
  virtual std::string_view name_of(const Symbol& symbol) const = 0;
  virtual std::optional<SourceLine> line_at(Address module_address) const = 0;
};

}  // namespace hwtrace::image
