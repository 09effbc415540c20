#pragma once

#include <optional>
#include <string>

#include "image/address_space.h"

namespace hwtrace::output {

// A run-time address, and what is known about the code there.
struct CodePlace {
  Address address = no_address;
  const image::Mapping* mapping = nullptr;  // null if there is none

  const image::Symbol* symbol() const;
  std::string_view symbol_name() const;
  std::optional<image::SourceLine> line() const;
  // Printable: "main+0x1c", else "libc.so.6+0x271ca".
  std::string label() const;
  // There is no disassembler for Arm here, so its instructions show as their encoding.
  std::string instruction_text(Isa isa) const;
};

}  // namespace hwtrace::output
