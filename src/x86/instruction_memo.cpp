#include "x86/instruction_memo.h"

namespace hwtrace::x86 {
namespace {

// ADD to CMP, MOVSXD, TEST, XCHG, MOV and LEA, with a register and a ModRM operand.
constexpr bool takes_any_register(std::uint8_t opcode) {
  return (opcode & 0xc4) == 0 || opcode == 0x63 || (opcode >= 0x84 && opcode <= 0x8b) ||
         opcode == 0x8d;
}

// Most beginnings differ only in the registers that REX and ModRM.reg name. This gives them the
// same ones.
std::uint32_t with_first_registers(std::uint32_t head, Isa isa) {
  const bool has_rex = isa == Isa::x86_64 && (head & 0xf0) == 0x40;
  if (!takes_any_register(has_rex ? head >> 8 : head)) return head;
  return head & ~(has_rex ? 0x38'00'0fU : 0x38'00U);
}

}  // namespace

void InstructionMemo::add(std::uint32_t head, std::uint64_t facts) {
  const unsigned bytes = facts >> 16;
  entries_[slot_of(head, bytes)] = key_of(head, bytes) | facts;
}

Instruction InstructionMemo::learn(Bytes code, Address address) {
  const auto head = load<std::uint32_t>(code.data());
  const std::uint32_t like = with_first_registers(head, isa_);
  if (const std::uint64_t facts = find(like); facts <= most_facts) {
    add(head, facts);
    return {DecodeStatus::ok, static_cast<std::uint8_t>(facts & 15)};
  }
  const Instruction instruction = x86::decode(code, address, isa_);
  if (instruction.status != DecodeStatus::ok || instruction.writes_cr3 || instruction.is_ptwrite ||
      instruction.deciding_bytes > max_key_bytes) {
    return instruction;
  }
  const bool is_direct = instruction.kind == BranchKind::conditional ||
                         instruction.kind == BranchKind::jump ||
                         instruction.kind == BranchKind::call;
  const unsigned offset_size = is_direct ? instruction.size - instruction.deciding_bytes : 0;
  // Targets wrap in the other modes.
  if (is_direct && (isa_ != Isa::x86_64 || (offset_size != 1 && offset_size != 4)))
    return instruction;
  for (const std::uint32_t beginning : {like, head}) {
    add(beginning, instruction.deciding_bytes << 16 | static_cast<unsigned>(instruction.kind) << 8 |
                       offset_size << 4 | instruction.size);
  }
  return instruction;
}

}  // namespace hwtrace::x86
