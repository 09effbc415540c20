#pragma once

#include <optional>

#include "hwtrace/types.h"

namespace hwtrace::capture::soft {

// What translating an instruction depends on.
struct Instruction {
  Address pc = 0;
  Bytes bytes;
  BranchKind kind = BranchKind::none;
  Address target = no_address;   // of a direct branch
  Address operand = no_address;  // where a RIP-relative operand lies
  Address constant = 0;          // an address or a number that it puts in a register or in memory
  std::uint8_t opcode = 0;
  std::uint8_t modrm_at = 0;
  bool extends_base = false;   // REX.B, or its like
  bool extends_index = false;  // REX.X
  bool uses_fs = false;
  bool short_addresses = false;
  std::uint16_t popped = 0;     // by a return, besides its address
  std::uint16_t registers = 0;  // a bit for each general register that it uses; see decode()
  std::optional<std::uint8_t> loads_address_into;  // a LEA of `operand` into a whole register

  bool writes_r11 = false;
  bool touches_memory = false;
  bool stores = false;       // other than to the stack
  bool kills_flags = false;  // sets all six status flags, reads none, and cannot fault
  bool is_slow = false;      // may take much longer than the branches around it suggest
  bool never_ends = false;   // always faults
  bool must_step = false;    // only right at its own address, with the program's own GS

  Address next() const { return pc + bytes.size(); }
  bool uses(unsigned reg) const { return (registers >> reg & 1) != 0; }
};

// Operands take time to decode. Unless `thorough`, `touches_memory` and `stores` are not set, nor
// `registers` of an instruction that is no branch, cannot name R11 and is not RIP-relative.
std::optional<Instruction> decode(Bytes code, Address pc, bool thorough);

}  // namespace hwtrace::capture::soft
