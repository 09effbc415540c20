#include "capture/hwt/backend.h"

#include <algorithm>

#include "base/bytes.h"
#include "base/fail.h"
#include "capture/hwt/abi.h"
#include "recording/perf_format.h"

namespace hwtrace::capture::hwt {
namespace {

constexpr unsigned backend_pt_ranges = 2;
constexpr std::uint32_t etm_context_ids = 1 << 6;
constexpr std::uint32_t etm_timestamps = 1 << 11;
constexpr std::uint32_t etm_sync_every_4k = 12;
constexpr std::uint32_t etm_view_always = 1 << 9 | 1;
constexpr unsigned max_trace_id = 0x6f;

std::optional<std::uint32_t> etm_id_register(System& system, unsigned number) {
  return system.sysctl(fmt::format("dev.coresight_etm4x.0.idr{}", number));
}

template <typename Config>
std::vector<std::uint8_t> config_bytes(const Config& config) {
  return {bytes_of(config).begin(), bytes_of(config).end()};
}

// The backend drops the TSC bit, and MTC packets mean nothing without it.
Backend configure_pt(System& system, const RecordOptions& options, const pt::Gate& gate) {
  const unsigned range_limit =
      std::min(backend_pt_ranges, pt_capabilities_by_cpuid(system).address_ranges);
  TraceFormat format = pt_format(system, {.present = true}, options, page_size);
  format.config &= ~rtit::tsc;
  PtConfig config{.rtit_ctl = (format.config & rtit::branches) | (format.user ? rtit::user : 0) |
                              (format.kernel ? rtit::kernel : 0)};
  for (const HardwareRange& filter : hardware_ranges(gate, range_limit)) {
    config.ranges[2 * config.range_count] = filter.range.first;
    config.ranges[2 * config.range_count++ + 1] = filter.range.last;
  }
  return {"pt", config_bytes(config), format};
}

Backend configure_coresight(System& system, const RecordOptions& options, const pt::Gate& gate) {
  const auto id = [&](unsigned number) -> std::uint64_t {
    return etm_id_register(system, number).value_or(0);
  };
  const Levels levels = levels_of(options);
  // A set bit leaves an exception level out: EL0 for user code, EL1 and EL2 for the kernel.
  const std::uint32_t left_out = (levels.user ? 0 : 1) | (levels.kernel ? 0 : 6);
  EtmConfig config{
      .configuration = etm_context_ids | (options.timing == Timing::none ? 0 : etm_timestamps),
      .sync_period = etm_sync_every_4k,
      .view = etm_view_always | left_out << 20};
  unsigned pair = 0;
  for (const HardwareRange& filter : hardware_ranges(gate, std::min<unsigned>(id(4) & 0xf, 8))) {
    config.view_ranges |= 1U << pair;
    config.addresses[2 * pair] = filter.range.first;
    config.addresses[2 * pair++ + 1] = filter.range.last;
  }
  TraceFormat format{.user = levels.user, .kernel = levels.kernel, .config = 0};
  // The trace id is one more than the number of the CPU, or of the thread in its process.
  for (std::uint64_t unit = 0; unit < max_trace_id; ++unit) {
    if (!options.cpus.empty() && !std::ranges::contains(options.cpus, unit)) continue;
    format.coresight_units.push_back({recording::perf::etm4_magic, unit, 7, config.configuration,
                                      unit + 1, id(0), id(1), id(2), id(8), 0});
  }
  return {"coresight", config_bytes(config), format, true};
}

}  // namespace

std::string backend_name(System& system) {
  if (pt_capabilities_by_cpuid(system).present) return "pt";
  return etm_id_register(system, 0) ? "coresight" : "";
}

Backend configure_backend(System& system, const RecordOptions& options, const pt::Gate& gate) {
  Backend backend =
      (backend_name(system) == "pt" ? configure_pt : configure_coresight)(system, options, gate);
  backend.format.per_cpu = !options.cpus.empty();
  return backend;
}

}  // namespace hwtrace::capture::hwt
