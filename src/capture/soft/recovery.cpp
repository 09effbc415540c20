#include "capture/soft/recovery.h"

#include <array>

namespace hwtrace::capture::soft {
namespace {

unsigned long long& numbered_register(Registers& registers, unsigned number) {
  constexpr std::array members = {
      &Registers::rax, &Registers::rcx, &Registers::rdx, &Registers::rbx,
      &Registers::rsp, &Registers::rbp, &Registers::rsi, &Registers::rdi,
      &Registers::r8,  &Registers::r9,  &Registers::r10, &Registers::r11,
      &Registers::r12, &Registers::r13, &Registers::r14, &Registers::r15};
  return registers.*members.at(number);
}

// LAHF put the low byte of the flags in AH, and SETO the overflow flag in AL.
std::uint64_t with_saved_flags(std::uint64_t flags, std::uint64_t saved) {
  constexpr std::uint64_t low_status = 0xd5;
  constexpr unsigned overflow_bit = 11;
  return (flags & ~(low_status | 1 << overflow_bit)) | (saved >> 8 & low_status) |
         (saved & 1) << overflow_bit;
}

}  // namespace

void recover_registers(const Mark& state, const Site* site, const Context& context,
                       Registers& registers) {
  const unsigned pc_source = state.flags & SOFT_PC_MASK;
  registers.rip = pc_source == SOFT_PC_IN_CONTEXT ? context.word(SOFT_PC)
                  : pc_source == SOFT_PC_NEXT     ? context.word(SOFT_NEXT)
                  : site                          ? site->pc
                                                  : state.pc;
  registers.rsp += state.stack;
  registers.gs_base = 0;
  if (!(state.flags & SOFT_R11_LIVE)) registers.r11 = context.word(SOFT_R11);
  if (state.flags & SOFT_RCX_SAVED) registers.rcx = context.word(SOFT_RCX);
  if (state.flags & SOFT_SCRATCH_SAVED) {
    numbered_register(registers, state.scratch) = context.word(SOFT_SCRATCH);
  }
  if (state.flags & SOFT_OTHERS_SAVED) {
    registers.rax = context.word(SOFT_RAX);
    registers.rdx = context.word(SOFT_RDX);
    registers.rsi = context.word(SOFT_RSI);
    registers.rdi = context.word(SOFT_RDI);
    registers.r8 = context.word(SOFT_R8);
    registers.r10 = context.word(SOFT_R10);
  }
  if (state.flags & SOFT_FLAGS_SAVED) {
    registers.eflags = with_saved_flags(registers.eflags, context.word(SOFT_FLAGS));
  }
  if ((state.flags & SOFT_PLACE_MASK) == SOFT_AFTER_SYSCALL) {
    registers.rcx = registers.rip;
  } else {
    registers.orig_rax = -1;  // any system call that it is in is the runtime's
  }
}

}  // namespace hwtrace::capture::soft
