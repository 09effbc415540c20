#pragma once

#include <array>
#include <optional>

#include "hwtrace/types.h"

// All that is used of QEMU 7.2 beyond its plugin interface, which shows neither registers nor
// interrupts. Another version of QEMU needs changes only here.
namespace hwtrace::plugin {

// The start of QEMU's CPUX86State. It is exact at the start of a block and in each of the Hooks.
struct Registers {
  struct Segment {
    std::uint32_t selector;
    std::uint64_t base;
    std::uint32_t limit;
    std::uint32_t flags;
  };

  std::array<std::uint64_t, 16> general;
  std::uint64_t eip;
  std::array<std::uint64_t, 5> condition_codes;
  std::uint32_t hflags;
  std::uint32_t hflags2;
  std::array<Segment, 10> segments;
  std::array<std::uint64_t, 5> control;

  bool in_kernel() const { return (hflags & 3) == 0; }
  bool long_mode() const { return (hflags >> 14 & 1) != 0; }
  bool in_guest() const { return (hflags >> 21 & 1) != 0; }
  Isa isa() const {
    if ((hflags >> 15 & 1) != 0) return Isa::x86_64;
    return (hflags >> 4 & 1) != 0 ? Isa::x86_32 : Isa::x86_16;
  }
  // Changes whenever one of the four above does.
  std::uint32_t mode_bits() const { return hflags & (3 | 1 << 4 | 3 << 14 | 1 << 21); }

  std::uint64_t code_base() const { return isa() == Isa::x86_64 ? 0 : segments[1].base; }
  Address address_mask() const { return isa() == Isa::x86_64 ? ~Address{0} : 0xffffffff; }
  Address ip() const { return (code_base() + eip) & address_mask(); }
  std::uint64_t stack_pointer() const { return general[4]; }
  std::uint64_t cr3() const { return control[3] & ~std::uint64_t{31}; }
  unsigned paging_levels() const { return (control[4] >> 12 & 1) != 0 ? 5 : 4; }
};

// What a vCPU does between blocks. Each is called on that vCPU's thread.
class Hooks {
 public:
  virtual void on_resume() = 0;
  virtual void on_pause() = 0;
  // The running block ends early, before the instruction that the registers now point to.
  virtual void on_block_cut() = 0;
  // A fault, software interrupt or VM exit is about to be delivered. Delivery can fault again.
  virtual void before_exception() = 0;
  virtual void after_exception() = 0;
  // An external interrupt may be about to be delivered.
  virtual void before_interrupt() = 0;
  virtual void after_interrupt() = 0;  // only if one was

 protected:
  ~Hooks() = default;
};

class EmulatedCpu {
 public:
  // Throws if QEMU is not built as this file expects. `hooks` must live until the process ends.
  EmulatedCpu(unsigned index, Hooks& hooks);

  const Registers& registers() const { return *registers_; }
  std::uint64_t vmcb_address() const;
  // Where QEMU keeps a page of code that it has just read; null if that is not RAM or ROM.
  const std::uint8_t* host_page(Address address) const;

  std::optional<std::uint64_t> physical_address(Address address) const;

  // The hooks of the vCPU that this thread is running, if any.
  static Hooks* running_here();

 private:
  Registers* registers_;
};

// The guest's time stamp counter, plus the base.
Ticks guest_ticks();
void set_clock_base(Ticks base);

void read_physical(std::uint64_t address, void* to, std::size_t size);

}  // namespace hwtrace::plugin
