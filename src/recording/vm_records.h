#pragma once

#include "hwtrace/types.h"

// The private records in which a recording keeps a virtual machine's code. A later version only
// adds fields at the end of a body.
namespace hwtrace::recording {

enum class VmRecord : std::uint16_t {
  machine_identity = 16,
  page_content = 17,
  page_mapping = 18,
  space_binding = 19,
};

inline constexpr std::uint64_t code_page_size = 4096;

// Threads that no agent has named are numbered from here, which is above every Linux pid.
inline constexpr std::int32_t first_unnamed_tid = 5'000'000;

// The whole recording is of one guest, and its CPUs are that guest's vCPUs.
struct MachineIdentity {
  std::int32_t machine = 0;  // the emulator's pid, or a Xen domain's id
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

// If the recording is of one guest, gives all that it holds to that guest. The file
// itself is written as a host's, which is the form that perf reads best.
void assign_to_named_machine(Recording& recording);

}  // namespace hwtrace::recording
