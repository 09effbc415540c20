#include "x86/instruction_memo.h"

#include <bit>

namespace hwtrace::x86 {
namespace {

// Of an opcode: one that gives instructions the same size and kind, and what in the ModRM byte only
// names operands. For any other opcode, REX may matter too.
struct Likeness {
  enum Freedom : std::uint8_t { none, rex, rex_and_rm, rex_rm_and_reg };
  std::uint8_t opcode = 0;
  Freedom freedom = none;
};

// The one-byte opcodes, and then those after 0F.
constexpr auto likenesses = [] {
  using enum Likeness::Freedom;
  std::array<Likeness, 512> table{};
  const auto like_first = [&](unsigned first, unsigned last, Likeness::Freedom freedom) {
    for (unsigned opcode = first; opcode <= last; ++opcode)
      table[opcode] = {static_cast<std::uint8_t>(first), freedom};
  };
  for (unsigned opcode = 0; opcode <= 0x8b; ++opcode) {
    // ADD to CMP, MOVSXD, TEST, XCHG and MOV
    if ((opcode & 0xc4) == 0 || opcode == 0x63 || opcode >= 0x84)
      table[opcode] = {0, rex_rm_and_reg};
  }
  like_first(0x50, 0x5f, rex);               // PUSH and POP
  like_first(0x70, 0x7f, rex);               // Jcc
  like_first(0x180, 0x18f, rex);             // Jcc
  like_first(0x140, 0x14f, rex_rm_and_reg);  // CMOVcc
  like_first(0x190, 0x19f, rex_rm_and_reg);  // SETcc
  // ADD to CMP and the shifts with a number, LEA, IMUL, MOVZX and MOVSX
  for (const unsigned opcode : {0x80, 0x81, 0x83, 0xc1, 0x8d, 0x1af, 0x1b6, 0x1b7, 0x1be, 0x1bf})
    like_first(opcode, opcode, rex_rm_and_reg);
  for (const unsigned opcode : {0xc6, 0xc7, 0xf6, 0xf7, 0xff})
    like_first(opcode, opcode, rex_and_rm);
  return table;
}();

std::uint8_t with_first_operands(std::uint8_t modrm, Likeness::Freedom freedom) {
  // With those of XABORT and XBEGIN, all of it is opcode.
  if (freedom == Likeness::rex || (freedom == Likeness::rex_and_rm && modrm >= 0xf8)) return modrm;
  const bool adds_bytes = (modrm < 0xc0 && (modrm & 7) == 4) || (modrm & 0xc7) == 5;
  return modrm & (0xc0 | (freedom == Likeness::rex_and_rm ? 0x38 : 0) | (adds_bytes ? 7 : 0));
}

// Most beginnings differ only in their operands or condition. This gives them the same ones.
std::uint32_t plainest_like(std::uint32_t head, Isa isa) {
  if (isa == Isa::x86_16) return head;
  auto bytes = std::bit_cast<std::array<std::uint8_t, 4>>(head);
  const bool has_rex = isa == Isa::x86_64 && (bytes[0] & 0xf0) == 0x40;
  const bool escapes = bytes[has_rex] == 0x0f;
  const std::size_t opcode = has_rex + escapes;
  const Likeness likeness = likenesses[bytes[opcode] + (escapes ? 256 : 0)];
  if (likeness.freedom == Likeness::none) return head;
  if (has_rex) bytes[0] = 0x40;
  bytes[opcode] = likeness.opcode;
  bytes[opcode + 1] = with_first_operands(bytes[opcode + 1], likeness.freedom);
  return std::bit_cast<std::uint32_t>(bytes);
}

}  // namespace

void InstructionMemo::add(std::uint32_t head, std::uint64_t facts) {
  const unsigned bytes = facts >> 16;
  entries_[slot_of(head, bytes)] = key_of(head, bytes) | facts;
}

Instruction InstructionMemo::learn(Bytes code, Address address) {
  const auto head = load<std::uint32_t>(code.data());
  const std::uint32_t like = plainest_like(head, isa_);
  if (const std::uint64_t facts = find(like); facts <= most_facts) {
    add(head, facts);
    return instruction_of(facts, code, address);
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
