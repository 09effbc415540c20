#pragma once

#include <array>

#include "base/bytes.h"
#include "x86/instruction.h"

namespace hwtrace::x86 {

// Decodes instructions of one mode, and remembers them by the first bytes that decide them.
// Compiled code repeats a few thousand such beginnings, and a lookup is far cheaper than decode().
class InstructionMemo {
 public:
  explicit InstructionMemo(Isa isa) : isa_(isa) {}

  // As decode(), but without `repeats` and `deciding_bytes`. `code` has max_instruction_size bytes.
  Instruction decode(Bytes code, Address address) {
    const std::uint64_t facts = find(load<std::uint32_t>(code.data()));
    if (facts > most_facts) [[unlikely]]
      return learn(code, address);
    return instruction_of(facts, code, address);
  }

 private:
  static constexpr unsigned max_key_bytes = 4;
  static constexpr unsigned slot_bits = 11;
  // From bit 16 up, 8 up, 4 up and 0 up: the number of deciding bytes, the kind, the size of a
  // branch's offset, and the size.
  static constexpr std::uint64_t most_facts = (1 << 20) - 1;

  static std::uint64_t key_of(std::uint64_t head, unsigned bytes) {
    return head << (64 - 8 * bytes) | bytes << 20;
  }
  static std::size_t slot_of(std::uint64_t head, unsigned bytes) {
    return (head & low_bits(8 * bytes)) * 0x9e3779b97f4a7c15 >> (64 - slot_bits);
  }

  static Instruction instruction_of(std::uint64_t facts, Bytes code, Address address) {
    const auto size = static_cast<std::uint8_t>(facts & 15);
    Instruction instruction{DecodeStatus::ok, size, static_cast<BranchKind>(facts >> 8 & 0xff)};
    if (const unsigned offset_size = facts >> 4 & 15) {
      const std::uint8_t* offset = &code[size - offset_size];
      instruction.target =
          address + size +
          (offset_size == 1 ? load<std::int8_t>(offset) : load<std::int32_t>(offset));
    }
    return instruction;
  }

  // Of the instruction whose first four bytes are `head`; more than `most_facts` if it is unknown.
  std::uint64_t find(std::uint32_t head) const {
    std::uint64_t least = ~std::uint64_t{0};
#pragma GCC unroll 4
    for (unsigned bytes = 1; bytes <= max_key_bytes; ++bytes) {
      const std::uint64_t facts = entries_[slot_of(head, bytes)] ^ key_of(head, bytes);
      least = facts < least ? facts : least;
    }
    return least;
  }
  void add(std::uint32_t head, std::uint64_t facts);
  Instruction learn(Bytes code, Address address);

  Isa isa_;
  std::array<std::uint64_t, 1 << slot_bits> entries_ = {};  // each a key and its facts
};

}  // namespace hwtrace::x86
