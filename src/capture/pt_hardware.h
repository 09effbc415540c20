#pragma once

#include "capture/system.h"
#include "hwtrace/source.h"
#include "pt/gate.h"

// What the sources that drive a real Intel PT unit share.
namespace hwtrace::capture {

struct PtCapabilities {
  bool present = false;
  // Bitmaps of the periods that the unit has; 0 if it lacks the feature.
  std::uint32_t mtc_periods = 0;
  std::uint32_t cyc_thresholds = 0;
  std::uint32_t psb_periods = 0;
  unsigned address_ranges = 0;
  bool cr3_filter = false;
  std::uint32_t tsc_ctc_numerator = 0;
  std::uint32_t tsc_ctc_denominator = 0;
  unsigned nominal_ratio = 0;
};

PtCapabilities pt_capabilities_by_cpuid(System& system);

// Whether the target is traced in user mode and in the kernel.
struct Levels {
  bool user = false;
  bool kernel = false;
};
Levels levels_of(const RecordOptions& options);

// The format of a per-CPU trace, with `config` chosen for a ring of `ring_size` bytes.
// Throws, with the values that the CPU has, for an option that it cannot honour.
TraceFormat pt_format(System& system, const PtCapabilities& unit, const RecordOptions& options,
                      std::uint64_t ring_size);

// For a driver that takes only run-time addresses: those in the kernel, in `--elf` files, in the
// process of `--pid` and in a command that is linked at a fixed address. Throws for another name.
pt::Gate gate_known_at_start(Recorder& recorder, std::string_view kallsyms);

[[noreturn]] void fail_without_clock();

struct HardwareRange {
  AddressRange range;
  bool stops = false;  // TraceStop, not a filter
};

// The gate's ranges, joined where they touch. Throws if there are more than `limit`.
std::vector<HardwareRange> hardware_ranges(const pt::Gate& gate, unsigned limit);

// Throws if --ring asks for more than the `size` that `setting` has fixed.
void check_fixed_ring(const RecordOptions& options, std::uint64_t size, std::string_view setting);

}  // namespace hwtrace::capture
