#pragma once

#include "hwtrace/types.h"

// The private records in which a recording keeps a virtual machine's code. A later version only
// adds fields at the end of a body.
namespace hwtrace::recording {

enum class VmRecord : std::uint16_t {
  emulated_machine = 16,
  page_content = 17,
  page_mapping = 18,
  space_binding = 19,
};

inline constexpr std::uint64_t code_page_size = 4096;

// Threads that no agent has named are numbered from here, which is above every Linux pid.
inline constexpr std::int32_t first_unnamed_tid = 5'000'000;

// The whole recording is of one emulated machine, and its CPUs are that machine's vCPUs.
struct MachineIdentity {
  std::int32_t machine = 0;  // the emulator's pid
};

struct PageContent {  // then `code_page_size` bytes
  std::uint32_t page = 0;
};

// From `time` on, `address` in `space` holds this content. The first mapping of an address also
// holds for all earlier times.
struct PageMapping {
  Ticks time = 0;
  Address address = 0;
  std::uint32_t space = 0;
  std::uint32_t page = 0;
  std::int32_t vcpu = 0;  // that ran it
  std::uint32_t zero = 0;
};

// From `time` on, what `cr3` means on one vCPU.
struct SpaceBinding {
  Ticks time = 0;
  std::uint64_t cr3 = 0;
  std::uint64_t vmcs = 0;  // of a nested guest, else 0
  std::uint32_t space = 0;
  std::uint32_t kernel_space = 0;  // for addresses with bit 63 set
  std::int32_t vcpu = 0;
  std::uint32_t zero = 0;
};

struct Recording;

// If the recording is of an emulated machine, gives all that it holds to that machine. The file
// itself is written as a host's, which is the form that perf reads best.
void assign_to_emulated_machine(Recording& recording);

}  // namespace hwtrace::recording
