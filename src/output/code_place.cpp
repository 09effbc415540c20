#include "output/code_place.h"

#include <fmt/core.h>

#include "analysis/code.h"
#include "flow/coresight.h"
#include "hwtrace/output.h"
#include "output/text_buffer.h"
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
  std::string name = printable(found != nullptr ? mapping->module->name_of(*found)
                                                : analysis::file_name_of(mapping->module->path()));
  std::array<char, max_number_size> digits;
  if (offset != 0) name.append("+0x").append(digits.data(), put_hex(digits.data(), offset));
  return name;
}

std::string CodePlace::instruction_text(Isa isa) const {
  const Bytes whole = mapping->code_at(address);
  if (analysis::is_x86(isa) && whole.size() >= x86::max_instruction_size)
    return x86::disassemble(whole, address, isa);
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
