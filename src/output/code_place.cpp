#include "output/code_place.h"

#include <fmt/core.h>

#include "analysis/code.h"
#include "flow/coresight.h"
#include "hwtrace/output.h"
#include "x86/instruction.h"

namespace hwtrace::output {

const image::Symbol* CodePlace::symbol() const {
  return mapping != nullptr ? mapping->module->symbol_at(mapping->module_address(address))
                            : nullptr;
}

std::string_view CodePlace::symbol_name() const {
  const image::Symbol* found = symbol();
  return found != nullptr ? mapping->module->name_of(*found) : "[unknown]";
}

std::optional<image::SourceLine> CodePlace::line() const {
  if (mapping == nullptr) return std::nullopt;
  return mapping->module->line_at(mapping->module_address(address));
}

std::string CodePlace::label() const {
  if (mapping == nullptr) return "[unknown]";
  const image::Symbol* found = symbol();
  const Address offset = mapping->module_address(address) - (found != nullptr ? found->start : 0);
  const std::string name =
      printable(found != nullptr ? symbol_name() : analysis::file_name_of(mapping->module->path()));
  return offset == 0 ? name : fmt::format("{}+{:#x}", name, offset);
}

std::string CodePlace::instruction_text(Isa isa) const {
  const auto code = analysis::read_code(*mapping, address, x86::max_instruction_size);
  if (analysis::is_x86(isa)) return x86::disassemble(code, address, isa);
  const std::size_t unit = isa == Isa::t32 ? 2 : 4;
  const std::size_t size = flow::arm_instruction_size(code, isa);
  if (code.size() < size) return "(bad)";
  std::string encoding = ".inst 0x";
  for (std::size_t i = 0; i < size; ++i) encoding += fmt::format("{:02x}", code[i ^ (unit - 1)]);
  return encoding;
}

}  // namespace hwtrace::output
