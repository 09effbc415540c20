#include "capture/perf/pmu.h"

#include <cstdio>

#include "base/fail.h"
#include "recording/perf_format.h"

namespace hwtrace::capture::perf {
namespace {

// Bits of cs_etm's `config`, and the bits of TRCCONFIGR that the driver sets for each.
struct EtmOption {
  std::uint64_t config;
  std::uint64_t configuration_register;
};
constexpr EtmOption etm_cycles{1 << 12, 1 << 4};
constexpr EtmOption etm_context_el1{1 << 14, 1 << 6};
constexpr EtmOption etm_context_el2{1 << 15, 1 << 7 | 1 << 15};
constexpr EtmOption etm_timestamps{1 << 28, 1 << 11};

constexpr unsigned etm_address_ranges = 8;
constexpr std::uint64_t ete_architecture = 0x5a13;  // in TRCDEVARCH

}  // namespace

std::optional<TracePmu> TracePmu::find(System& system) {
  for (const char* name : {"intel_pt", "cs_etm"}) {
    TracePmu pmu(system, name, 0);
    if (const auto type = system.read_number(pmu.path("type"))) {
      pmu.type_ = *type;
      return pmu;
    }
  }
  return std::nullopt;
}

unsigned TracePmu::address_ranges() const {
  return is_coresight() ? etm_address_ranges : pt_capabilities().address_ranges;
}

TraceFormat TracePmu::format(const RecordOptions& options, const std::vector<std::int32_t>& cpus,
                             std::uint64_t ring_size) const {
  TraceFormat format = is_coresight() ? coresight_format(options, cpus)
                                      : pt_format(*system_, pt_capabilities(), options, ring_size);
  format.pmu_type = type_;
  return format;
}

std::string TracePmu::path(std::string_view file) const {
  return fmt::format("/sys/bus/event_source/devices/{}/{}", name_, file);
}

std::uint64_t TracePmu::hex_value(std::string_view file) const {
  return system_->read_number(path(file), 16).value_or(0);
}

PtCapabilities TracePmu::pt_capabilities() const {
  const auto limit = [this](const char* feature, const char* file) -> std::uint32_t {
    return hex_value(feature) != 0 ? hex_value(file) : 0;
  };
  PtCapabilities unit{.present = true,
                      .mtc_periods = limit("caps/mtc", "caps/mtc_periods"),
                      .cyc_thresholds = limit("caps/psb_cyc", "caps/cycle_thresholds"),
                      .psb_periods = limit("caps/psb_cyc", "caps/psb_periods"),
                      .address_ranges = limit("caps/ip_filtering", "caps/num_address_ranges")};
  unit.nominal_ratio = system_->read_number(path("max_nonturbo_ratio")).value_or(0);
  std::sscanf(system_->read_text(path("tsc_art_ratio")).value_or("").c_str(), "%u:%u",
              &unit.tsc_ctc_numerator, &unit.tsc_ctc_denominator);
  return unit;
}

TraceFormat TracePmu::coresight_format(const RecordOptions& options,
                                       const std::vector<std::int32_t>& cpus) const {
  for (const auto& [option, asked] :
       {std::pair("--mtc-period", options.mtc_period.has_value()),
        std::pair("--cyc-threshold", options.cyc_threshold.has_value()),
        std::pair("--psb-period", options.psb_period.has_value()),
        std::pair("--no-branches", !options.branches),
        std::pair("--stop-in", !options.stop_in.empty())}) {
    if (asked) fail_usage("CoreSight does not support {}", option);
  }
  const Levels levels = levels_of(options);
  TraceFormat format{.per_cpu = true, .user = levels.user, .kernel = levels.kernel};
  // The context id tells threads apart. Which register holds it depends on the kernel's level.
  const bool at_el2 = system_->read_text(path("format/contextid")) == "config:15";
  format.config = (at_el2 ? etm_context_el2 : etm_context_el1).config;
  if (options.timing != Timing::none) format.config |= etm_timestamps.config;
  if (options.timing == Timing::cycles) format.config |= etm_cycles.config;
  // A CPU's own buffer unit is its default sink, and writes no frames.
  format.coresight_unframed =
      system_->read_text(path(fmt::format("sinks/trbe{}", cpus.front()))).has_value();
  for (const std::int32_t cpu : cpus)
    format.coresight_units.push_back(coresight_unit(cpu, format.config));
  return format;
}

std::vector<std::uint64_t> TracePmu::coresight_unit(std::int32_t cpu, std::uint64_t config) const {
  const auto value = [&](const char* file) {
    return hex_value(fmt::format("cpu{}/{}", cpu, file));
  };
  if (value("trcidr/trcidr0") == 0)
    fail("CPU {} has no ETMv4 or ETE trace unit; leave it out of --cpus", cpu);
  std::uint64_t configuration = 0;
  for (const EtmOption& option : {etm_cycles, etm_context_el1, etm_context_el2, etm_timestamps}) {
    if ((config & option.config) != 0) configuration |= option.configuration_register;
  }
  // Kernels since 6.4 choose another trace id, and report it in a record.
  const std::uint64_t trace_id = (0x10 + 2 * cpu) & 0x7f;
  std::vector<std::uint64_t> unit = {recording::perf::etm4_magic,
                                     static_cast<std::uint64_t>(cpu),
                                     0,
                                     configuration,
                                     trace_id,
                                     value("trcidr/trcidr0"),
                                     value("trcidr/trcidr1"),
                                     value("trcidr/trcidr2"),
                                     value("trcidr/trcidr8"),
                                     value("mgmt/trcauthstatus")};
  if (const std::uint64_t architecture = value("mgmt/trcdevarch");
      (architecture & 0xffff) == ete_architecture) {
    unit[0] = recording::perf::ete_magic;
    unit.push_back(architecture);
  }
  unit[2] = unit.size() - 3;
  return unit;
}

}  // namespace hwtrace::capture::perf
