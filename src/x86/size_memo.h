#pragma once

#include <array>

#include "base/bytes.h"
#include "x86/instruction.h"

namespace hwtrace::x86 {

// Remembers the sizes of ordinary instructions, in one mode, by the first bytes that decide them.
// Compiled code repeats a few hundred such beginnings, and a lookup is far cheaper than decode().
class SizeMemo {
 public:
  // 0 if unknown. `code` has `max_instruction_size` bytes.
  unsigned find(const std::uint8_t* code) const {
    unsigned size = 0;
    for (unsigned bytes = 1; bytes <= max_key_bytes; ++bytes) {
      const std::uint32_t key = key_of(code, bytes);
      const std::uint32_t entry = entries_[slot_of(key)];
      size |= entry >> 4 == key ? entry & 15 : 0;
    }
    return size;
  }

  void add(const std::uint8_t* code, const Instruction& instruction) {
    if (!instruction.is_ordinary() || instruction.deciding_bytes > max_key_bytes) return;
    const std::uint32_t key = key_of(code, instruction.deciding_bytes);
    entries_[slot_of(key)] = key << 4 | instruction.size;
  }

 private:
  static constexpr unsigned max_key_bytes = 3;
  static constexpr unsigned slot_bits = 11;

  static std::uint32_t key_of(const std::uint8_t* code, unsigned bytes) {
    return (load<std::uint32_t>(code) & low_bits(8 * bytes)) << 2 | bytes;
  }
  static std::size_t slot_of(std::uint32_t key) { return key * 0x9e3779b1U >> (32 - slot_bits); }

  std::array<std::uint32_t, 1 << slot_bits> entries_ = {};
};

}  // namespace hwtrace::x86
