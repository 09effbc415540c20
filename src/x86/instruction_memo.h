#pragma once

#include <array>

#include "base/bytes.h"
#include "x86/instruction.h"

namespace hwtrace::x86 {

// Decodes instructions of one mode, and remembers them by the first bytes that decide them.
// Compiled code repeats a few hundred such beginnings, and a lookup is far cheaper than decode().
class InstructionMemo {
 public:
  explicit InstructionMemo(Isa isa) : isa_(isa) {}

  // As decode(), but without `repeats` and `deciding_bytes`. `code` has max_instruction_size bytes.
  Instruction decode(Bytes code, Address address) {
    std::uint64_t entry = 0;
#pragma GCC unroll 4
    for (unsigned bytes = 1; bytes <= max_key_bytes; ++bytes) {
      const std::uint64_t key = key_of(code, bytes);
      const std::uint64_t candidate = entries_[slot_of(key)];
      entry |= candidate & -std::uint64_t{candidate >> 16 == key};
    }
    if (entry == 0) [[unlikely]]
      return learn(code, address);
    const auto size = static_cast<std::uint8_t>(entry & 15);
    Instruction instruction{DecodeStatus::ok, size, static_cast<BranchKind>(entry >> 8)};
    if (const unsigned offset_size = entry >> 4 & 15) {
      const std::uint8_t* offset = &code[size - offset_size];
      instruction.target =
          address + size +
          (offset_size == 1 ? load<std::int8_t>(offset) : load<std::int32_t>(offset));
    }
    return instruction;
  }

 private:
  static constexpr unsigned max_key_bytes = 4;
  static constexpr unsigned slot_bits = 11;

  static std::uint64_t key_of(Bytes code, unsigned bytes) {
    return (load<std::uint32_t>(code.data()) & low_bits(8 * bytes)) << 3 | bytes;
  }
  static std::size_t slot_of(std::uint64_t key) {
    return key * 0x9e3779b97f4a7c15 >> (64 - slot_bits);
  }

  Instruction learn(Bytes code, Address address);

  Isa isa_;
  // From the top: the key, the kind, the size of a branch's offset, and the size.
  std::array<std::uint64_t, 1 << slot_bits> entries_ = {};
};

}  // namespace hwtrace::x86
