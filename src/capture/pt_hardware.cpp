#include "capture/pt_hardware.h"

#include <elf.h>

#include <algorithm>
#include <bit>

#include "base/bytes.h"
#include "base/fail.h"
#include "base/mapped_file.h"
#include "base/units.h"
#include "capture/controls.h"
#include "capture/launch.h"
#include "capture/process.h"
#include "image/elf_file.h"

namespace hwtrace::capture {
namespace {

constexpr unsigned usual_period = 3;

// The highest period up to `most`, else the lowest that there is.
unsigned nearest_period(std::uint32_t periods, unsigned most) {
  const std::uint64_t lower = periods & low_bits(most + 1);
  return lower != 0 ? std::bit_width(lower) - 1 : std::countr_zero(periods);
}

std::uint64_t chosen_period(const char* option, std::optional<unsigned> asked,
                            std::uint32_t periods, unsigned usual) {
  if (!asked) return nearest_period(periods, usual);
  if ((periods >> *asked & 1) != 0) return *asked;
  std::string offered;
  for (unsigned period = 0; period < 16; ++period) {
    if ((periods >> period & 1) != 0) offered += fmt::format(" {}", period);
  }
  if (offered.empty()) fail("{}: this CPU's trace unit does not have that setting", option);
  fail("{} {}: this CPU's trace unit has only these:{}", option, *asked, offered);
}

std::uint64_t timing_bits(const PtCapabilities& unit, const RecordOptions& options) {
  std::uint64_t bits = rtit::tsc;
  if (options.mtc_period || (options.timing != Timing::none && unit.mtc_periods != 0)) {
    bits |= rtit::mtc |
            chosen_period("--mtc-period", options.mtc_period, unit.mtc_periods, usual_period)
                << rtit::mtc_period_shift;
  }
  if (options.timing == Timing::cycles) {
    if (unit.cyc_thresholds == 0)
      fail("--timing cycles: this CPU's trace unit cannot count cycles");
    bits |=
        rtit::cyc | chosen_period("--cyc-threshold", options.cyc_threshold, unit.cyc_thresholds, 0)
                        << rtit::cyc_threshold_shift;
  }
  return bits;
}

std::uint64_t psb_bits(const PtCapabilities& unit, const RecordOptions& options,
                       std::uint64_t ring_size) {
  if (!options.psb_period && unit.psb_periods == 0) return 0;
  const unsigned quarter_ring = std::max<int>(std::countr_zero(ring_size) - 2 - 11, 0);
  return chosen_period("--psb-period", options.psb_period, unit.psb_periods,
                       std::min(usual_period, quarter_ring))
         << rtit::psb_period_shift;
}

std::optional<CpuModel> cpu_model(System& system) {
  const std::uint32_t signature = system.cpuid(1, 0)[0];
  if (signature == 0) return std::nullopt;
  const unsigned family = signature >> 8 & 0xf;
  return CpuModel{.family = family == 0xf ? family + (signature >> 20 & 0xff) : family,
                  .model = (signature >> 4 & 0xf) | (signature >> 12 & 0xf0),
                  .stepping = signature & 0xf};
}

void map_fixed_program(Controls& controls, pt::Gate& gate, const std::string& path) {
  if (!image::is_elf(MappedFile::open(path)->bytes())) return;
  const image::ElfFile program(path);
  for (const image::Segment& segment : program.segments()) {
    if (program.type() == ET_EXEC && segment.executable)
      controls.map(gate, {segment.address, segment.size, segment.offset, path});
  }
}

}  // namespace

PtCapabilities pt_capabilities_by_cpuid(System& system) {
  if ((system.cpuid(7, 0)[1] >> 25 & 1) == 0) return {};
  const std::uint32_t features = system.cpuid(0x14, 0)[1];
  const auto limits = system.cpuid(0x14, 1);
  const auto crystal = system.cpuid(0x15, 0);
  const auto has = [features](unsigned bit) { return (features >> bit & 1) != 0; };
  return {.present = true,
          .mtc_periods = has(3) ? limits[0] >> 16 : 0,
          .cyc_thresholds = has(1) ? limits[1] & 0xffff : 0,
          .psb_periods = has(1) ? limits[1] >> 16 : 0,
          .address_ranges = has(2) ? limits[0] & 7 : 0,
          .cr3_filter = has(0),
          .tsc_ctc_numerator = crystal[1],
          .tsc_ctc_denominator = crystal[0],
          .nominal_ratio = (system.cpuid(0x16, 0)[0] & 0xffff) / 100};  // MHz over the bus clock
}

Levels levels_of(const RecordOptions& options) {
  const bool whole_machine = options.traces_machine() || options.arming != Arming::none;
  return {options.user || !options.kernel, options.kernel || (whole_machine && !options.user)};
}

TraceFormat pt_format(System& system, const PtCapabilities& unit, const RecordOptions& options,
                      std::uint64_t ring_size) {
  const Levels levels = levels_of(options);
  return {.per_cpu = true,
          .user = levels.user,
          .kernel = levels.kernel,
          .config = rtit::enable | (options.branches ? rtit::branches : 0) |
                    (options.return_compression ? 0 : rtit::no_return_compression) |
                    timing_bits(unit, options) | psb_bits(unit, options, ring_size),
          .cpu = cpu_model(system),
          .tsc_ctc_numerator = unit.tsc_ctc_numerator,
          .tsc_ctc_denominator = unit.tsc_ctc_denominator,
          .nominal_ratio = unit.nominal_ratio};
}

pt::Gate gate_known_at_start(Recorder& recorder, std::string_view kallsyms) {
  const RecordOptions& options = recorder.options();
  Controls& controls = recorder.controls();
  pt::Gate gate = controls.new_gate();
  if (!controls.all_found()) controls.map_kernel(gate, kallsyms);
  if (!controls.all_found() && options.pid) {
    for (const MemoryRegion& region : memory_regions(*options.pid)) {
      if (!region.executable || !region.has_file()) continue;
      controls.map(gate, mapping_of(*options.pid, region), path_to_open(*options.pid, region));
    }
  }
  if (!controls.all_found() && !options.command.empty()) {
    map_fixed_program(controls, gate, find_program(options.command[0]));
  }
  try {
    controls.check_all_found();
  } catch (const Error& error) {
    fail("{}; this source needs the address beforehand, so for a library or a PIE use --pid",
         error.what());
  }
  return gate;
}

void fail_without_clock() {
  fail(
      "the kernel does not trust the time stamp counter, so a trace cannot be matched to "
      "threads; boot with tsc=reliable, or use --source soft");
}

std::vector<HardwareRange> hardware_ranges(const pt::Gate& gate, unsigned limit) {
  std::vector<HardwareRange> ranges;
  for (const AddressRange& range : pt::joined(gate.filters)) ranges.push_back({range, false});
  for (const AddressRange& range : pt::joined(gate.stop_ranges)) ranges.push_back({range, true});
  if (ranges.size() > limit) {
    fail(
        "--filter and --stop-in need {} address ranges, and the trace unit has {}; join them "
        "with PLACE-PLACE or @file",
        ranges.size(), limit);
  }
  return ranges;
}

void check_fixed_ring(const RecordOptions& options, std::uint64_t size, std::string_view setting) {
  if (options.ring_size <= size) return;
  fail("--ring {}: the buffer is fixed by {}; the nearest valid size is {}",
       size_option_text(options.ring_size), setting, size_option_text(std::bit_floor(size)));
}

}  // namespace hwtrace::capture
