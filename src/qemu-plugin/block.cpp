#include "qemu-plugin/block.h"

#include <optional>

#include "x86/instruction.h"

namespace hwtrace::plugin {
namespace {

constexpr std::uint8_t store_opcode = 0x89;
constexpr std::uint8_t load_opcode = 0x8b;

// MOV between RSP and memory at a register plus a displacement.
bool moves_stack_pointer(Bytes instruction, std::uint8_t opcode) {
  if (instruction.size() < 4 || (instruction[0] | 1) != 0x49 || instruction[1] != opcode) {
    return false;
  }
  const unsigned mode_and_register = instruction[2] & 0xf8;
  return mode_and_register == 0x60 || mode_and_register == 0xa0;
}

// The base register of the load.
std::optional<std::uint8_t> find_stack_switch(Bytes code, const std::vector<std::uint8_t>& sizes) {
  bool saved = false;
  for (const std::uint8_t size : sizes) {
    if (saved && moves_stack_pointer(code.first(size), load_opcode)) {
      return (code[0] & 1) << 3 | (code[2] & 7);
    }
    saved = saved || moves_stack_pointer(code.first(size), store_opcode);
    code = code.subspan(size);
  }
  return std::nullopt;
}

x86::Instruction decode_last(Bytes code, std::size_t size, Address start, Isa isa) {
  return x86::decode(code.last(size), start + code.size() - size, isa);
}

}  // namespace

unsigned Block::instruction_from(std::uint64_t offset) const {
  unsigned at = 0;
  for (auto next = sizes.begin(); at < offset && next != sizes.end(); ++next) at += *next;
  return at;
}

Block describe_block(std::vector<std::uint8_t>& code, std::vector<std::uint8_t> sizes,
                     Address start, Isa isa) {
  x86::Instruction last = decode_last(code, sizes.back(), start, isa);
  // QEMU lists the first bytes of an instruction that crosses a page, and leaves it to the next
  // block.
  if (last.status == x86::DecodeStatus::cut_short && sizes.size() > 1) {
    code.resize(code.size() - sizes.back());
    sizes.pop_back();
    last = decode_last(code, sizes.back(), start, isa);
  }
  Block block;
  block.size = static_cast<std::uint16_t>(code.size());
  block.last = static_cast<std::uint16_t>(code.size() - sizes.back());
  block.kind = last.kind;
  block.target = static_cast<std::int64_t>(last.target - start);
  // A CPU leaves a call to the next instruction off its return stack.
  if (block.kind == BranchKind::call && block.target == block.size) block.kind = BranchKind::jump;
  const bool has_escape = sizes.back() >= 2 && code[code.size() - 2] == 0x0f;
  block.interrupts = block.kind == BranchKind::syscall && !has_escape;
  block.halts = sizes.back() == 1 && code.back() == 0xf4;
  block.only_repeats = last.repeats && sizes.size() == 1;
  const auto task_register = isa == Isa::x86_64 ? find_stack_switch(code, sizes) : std::nullopt;
  block.switches_stack = task_register.has_value();
  block.task_register = task_register.value_or(0);
  block.sizes = std::move(sizes);
  return block;
}

}  // namespace hwtrace::plugin
