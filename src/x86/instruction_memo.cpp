#include "x86/instruction_memo.h"

namespace hwtrace::x86 {

Instruction InstructionMemo::learn(Bytes code, Address address) {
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
  const std::uint64_t key = key_of(code, instruction.deciding_bytes);
  entries_[slot_of(key)] = key << 16 | static_cast<unsigned>(instruction.kind) << 8 |
                           offset_size << 4 | instruction.size;
  return instruction;
}

}  // namespace hwtrace::x86
