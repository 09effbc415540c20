#pragma once

#include <string>

#include "hwtrace/types.h"

namespace hwtrace::x86 {

inline constexpr std::size_t max_instruction_size = 15;

enum class DecodeStatus : std::uint8_t { ok, cut_short, unknown_opcode };

// What the flow of control depends on.
struct Instruction {
  DecodeStatus status = DecodeStatus::unknown_opcode;
  std::uint8_t size = 0;
  BranchKind kind = BranchKind::none;
  bool repeats = false;     // a string instruction with a REP prefix
  bool writes_cr3 = false;  // may switch tracing off, though it is no branch
  bool is_ptwrite = false;  //
  // Any instruction that begins with this many of its bytes differs from it only in operands.
  std::uint8_t deciding_bytes = max_instruction_size;
  Address target = no_address;  // of a conditional branch, or a direct jump or call

  // No packet can belong to it.
  bool is_ordinary() const {
    return status == DecodeStatus::ok && kind == BranchKind::none && !writes_cr3 && !is_ptwrite;
  }
};

// Decodes the instruction at the start of `code`, which runs at `address`.
Instruction decode(Bytes code, Address address, Isa isa);

// The same instruction in Intel syntax; "(bad)" if there is none.
std::string disassemble(Bytes code, Address address, Isa isa);

}  // namespace hwtrace::x86
