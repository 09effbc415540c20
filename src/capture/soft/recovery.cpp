#include "capture/soft/recovery.h"

#include <linux/rseq.h>
#include <sys/ucontext.h>

#include <array>

#include "capture/process.h"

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

void recover_registers(const CacheIndex& cache, const Mark& state, const Context& context,
                       Registers& registers) {
  const Offset site = site_of(state, context);
  const unsigned pc_source = state.flags & SOFT_PC_MASK;
  registers.rip = pc_source == SOFT_PC_IN_CONTEXT ? context.word(SOFT_PC)
                  : pc_source == SOFT_PC_NEXT     ? context.word(SOFT_NEXT)
                  : site                          ? cache.pc_of_site(site)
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

}  // namespace

Offset site_of(const Mark& state, const Context& context) {
  const unsigned pc_source = state.flags & SOFT_PC_MASK;
  const Offset site = pc_source == SOFT_PC_CALLING_SITE  ? context.half(SOFT_SITE).load()
                      : pc_source == SOFT_PC_MARKED_SITE ? state.pc
                                                         : 0;
  return site < CacheIndex::code_start ? site : 0;
}

void recover_thread(const Tracee& tracee, const CacheIndex& cache, const Mark& state,
                    const Context& context, Registers& registers) {
  recover_registers(cache, state, context, registers);
  const unsigned place = state.flags & SOFT_PLACE_MASK;
  if (place == SOFT_BEFORE_SIGRETURN) {
    tracee.poke(registers.rsp + offsetof(ucontext_t, uc_mcontext.gregs[REG_RIP]),
                context.word(SOFT_NEXT));
  }
  if (place == SOFT_RETURNED) tracee.poke(registers.rsp - 8, registers.rip);
}

void abort_critical_section(const Tracee& tracee, const CacheIndex& cache, Registers& registers) {
  const Address area = tracee.rseq().area;
  if (area == 0 || !cache.has_sections()) return;
  tracee.poke(area + offsetof(rseq, rseq_cs), 0);  // it may point into the cache
  registers.rip = cache.after_preemption(registers.rip);
}

bool recover_orphan(const Tracee& tracee, Registers& registers) {
  if (registers.gs_base == 0) return true;
  const UniqueFd memory = tracee.open_memory();
  auto fields = read_value<std::array<std::uint64_t, SOFT_RETURNS / 8>>(memory, registers.gs_base);
  const Context context({reinterpret_cast<std::uint8_t*>(fields.data()), registers.gs_base});
  if (context.word(SOFT_SELF) != registers.gs_base || context.word(SOFT_MAGIC) != context_magic) {
    return false;
  }
  const Address start = context.word(SOFT_CACHE);
  const CacheIndex cache([&](Offset from, void* to, std::size_t size) {
    std::ranges::copy(read_memory(memory, start + from, size), static_cast<std::uint8_t*>(to));
  });
  if (registers.rip - start < SOFT_CACHE_SIZE) {
    recover_thread(tracee, cache, cache.state_at(registers.rip - start), context, registers);
  }
  registers.gs_base = 0;
  abort_critical_section(tracee, cache, registers);
  return true;
}

}  // namespace hwtrace::capture::soft
