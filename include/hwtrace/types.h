#pragma once

#include <cstdint>
#include <limits>
#include <span>

namespace hwtrace {

using Address = std::uint64_t;      // virtual, in the traced program
using Ticks = std::uint64_t;        // of the time stamp counter
using Nanoseconds = std::uint64_t;  // on the recording's clock
using Bytes = std::span<const std::uint8_t>;

// Not canonical on any supported CPU, so never the address of code.
inline constexpr Address no_address = 0x8000'0000'0000'0000;
inline constexpr Nanoseconds end_of_time = std::numeric_limits<Nanoseconds>::max();

enum class Isa : std::uint8_t { x86_64, x86_32, x86_16, a64, a32, t32 };

// What an instruction does to control flow.
enum class BranchKind : std::uint8_t {
  none,
  conditional,
  jump,
  indirect_jump,
  call,
  indirect_call,
  ret,
  syscall,     // SYSCALL, SYSENTER, INT n, SVC
  far_call,    // also VMCALL
  far_jump,    //
  far_return,  // RETF, IRET, SYSRET, SYSEXIT, UIRET, ERETS, ERETU, RSM, ERET
  vm_entry,    // VMLAUNCH, VMRESUME, VMRUN
};

}  // namespace hwtrace
