#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "hwtrace/types.h"

namespace hwtrace::image {

enum class SymbolKind : std::uint8_t {
  function,
  plt,      // a linker's stub: "puts@plt", or ".plt" for the part that binds lazily
  unnamed,  // known only from unwind data, and named after its address: "sub_1a40"
};

struct Symbol {
  Address start = 0;  // a module address
  std::uint64_t size = 0;
  std::string_view linkage_name;
  SymbolKind kind = SymbolKind::function;
  bool fragment = false;  // unnamed, and begins with a frame in place, as a cold part does
};

// All module addresses from `start` up to `end` have this symbol, or none.
struct SymbolSpan {
  const Symbol* symbol = nullptr;
  Address start = 0;
  Address end = 0;

  bool contains(Address address) const { return address - start < end - start; }
};

struct SourceLine {
  std::string_view file;
  std::uint32_t line = 0;
  std::uint32_t column = 0;
  std::uint32_t discriminator = 0;
};

// Exceptions from calls between `start` and `end` are caught, or cleaned up after, at `pad`.
struct LandingPad {
  Address start = 0;
  Address end = 0;
  Address pad = 0;
};

// The instructions from `start` up to `end` come from one place in the source.
struct LineRow {
  Address start = 0;
  Address end = 0;  // equal to `start` if a later row has the same address
  SourceLine source;
  bool is_statement = false;
};

// A function as the debug information describes it.
struct SourceFunction {
  std::string_view name;  // demangled, without the parameter list
  std::string_view linkage_name;
  std::string_view file;  // where it is declared
  std::uint32_t line = 0;
  Address entry = 0;  // of this copy of it
};

struct SourceFrame {
  SourceFunction function;
  SourceLine position;  // in `function`: of the instruction, or of the call that was inlined
};

// A body of code and what is known about it: an ELF file, a kernel, a core, JIT or raw code.
// A "module address" is the link-time one in an executable or library, else the run-time one.
// Safe to use from several threads. Symbols and DWARF are read on first use.
class Module {
 public:
  virtual ~Module() = default;

  virtual const std::string& path() const = 0;  // as the recording names it
  virtual Bytes build_id() const = 0;
  // Why none of its code can be had, and the option that supplies it; else empty.
  virtual std::string problem() const { return {}; }
  // Functions, by ascending address, one for each address.
  virtual std::span<const Symbol> symbols() const = 0;
  virtual SymbolSpan span_at(Address module_address) const = 0;
  const Symbol* symbol_at(Address module_address) const { return span_at(module_address).symbol; }
  // Demangled, without the parameter list. A clone keeps its suffix: "ns::f.cold".
  virtual std::string_view name_of(const Symbol& symbol) const = 0;
  // Those that have `name` as their name, linkage name or alias, or are clones of such a one.
  virtual std::vector<const Symbol*> symbols_named(std::string_view /*name*/) const { return {}; }

  virtual std::optional<SourceLine> line_at(Address /*module_address*/) const { return {}; }
  // The innermost inlined function first, the one that has a frame last. Empty without DWARF.
  virtual std::vector<SourceFrame> frames_at(Address /*module_address*/) const { return {}; }
  // By ascending address, without code that the linker dropped.
  virtual std::vector<LineRow> line_table() const { return {}; }
  // Those with code of their own, by ascending entry.
  virtual std::vector<SourceFunction> source_functions() const { return {}; }
  // Whether the compiler inlined a function of this name somewhere. Reads all DWARF.
  virtual bool inlines(std::string_view /*name*/) const { return false; }
  // By ascending start.
  virtual std::span<const LandingPad> landing_pads() const { return {}; }
  // The function that a slot of the global offset table is bound to; empty if there is none.
  virtual std::string_view import_name(Address /*slot*/) const { return {}; }

  // The file's own bytes from an address to the end of its segment, whether they ran or not.
  virtual Bytes file_code_at(Address /*module_address*/) const { return {}; }
  virtual std::optional<std::uint64_t> offset_of(Address /*module_address*/) const { return {}; }
  // The module address of the first of `size` bytes that are mapped from `offset` in the file.
  virtual Address address_of(std::uint64_t offset, std::uint64_t /*size*/) const { return offset; }
  // The module address of the file's first byte; 0 if there is no file.
  virtual Address base() const { return 0; }
};

// Finds symbols for one thread, and fast if each address is near the one before.
class SymbolFinder {
 public:
  const SymbolSpan& find(const Module& module, Address module_address) {
    if (&module != module_ || !span_.contains(module_address))
      span_ = module.span_at(module_address);
    module_ = &module;
    return span_;
  }

 private:
  const Module* module_ = nullptr;
  SymbolSpan span_;
};

// An executable or library on this machine. Throws if it is not one.
std::unique_ptr<Module> open_elf(const std::string& path);

// Without the parameter list; `linkage_name` itself if it is not mangled.
std::string demangle(std::string_view linkage_name);
// "f" for "f.isra.0", "f.cold" and the like.
std::string_view without_clone_suffix(std::string_view name);
std::string hex_of(Bytes build_id);

}  // namespace hwtrace::image
