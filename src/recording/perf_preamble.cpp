// What a written perf.data says of itself: its events, its trace format and its features.

#include <fmt/core.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <map>
#include <numeric>

#include "recording/perf_builder.h"

namespace hwtrace::recording::perf {
namespace {

const char* pmu_name_of(const TraceFormat& format) {
  return format.coresight_units.empty() ? "intel_pt" : "cs_etm";
}

void put_intel_pt_info(Builder& out, const TraceFormat& format, bool snapshots) {
  const TickRate rate = format.rate.value_or(TickRate{});
  std::array<std::uint64_t, pt_slot::count> slots{};
  slots[pt_slot::pmu_type] = format.pmu_type;
  slots[pt_slot::time_shift] = rate.shift;
  slots[pt_slot::time_multiplier] = rate.multiplier;
  slots[pt_slot::time_zero] = rate.zero;
  slots[pt_slot::time_zero_valid] = format.rate.has_value();
  slots[pt_slot::tsc_mask] = rtit::tsc;
  slots[pt_slot::no_return_compression_mask] = rtit::no_return_compression;
  slots[pt_slot::switch_source] = !format.per_cpu ? 0 : format.cpu_wide_switches ? 3 : 2;
  slots[pt_slot::snapshot_mode] = snapshots;
  slots[pt_slot::per_cpu] = format.per_cpu;
  slots[pt_slot::mtc_mask] = rtit::mtc;
  slots[pt_slot::mtc_period_mask] = std::uint64_t{0xf} << rtit::mtc_period_shift;
  slots[pt_slot::tsc_ctc_numerator] = format.tsc_ctc_numerator;
  slots[pt_slot::tsc_ctc_denominator] = format.tsc_ctc_denominator;
  slots[pt_slot::cyc_mask] = rtit::cyc;
  slots[pt_slot::nominal_ratio] = format.nominal_ratio;
  slots[pt_slot::filter_size] = format.filter_text.size();
  out.put(std::uint64_t{static_cast<std::uint32_t>(AuxtraceKind::intel_pt)}).put(slots);
  if (!format.filter_text.empty()) out.put_name(format.filter_text);
  out.put(std::uint64_t{0});  // no Event Trace
}

void put_coresight_info(Builder& out, const TraceFormat& format, bool snapshots) {
  constexpr std::uint64_t version = 1;
  out.put(std::uint64_t{static_cast<std::uint32_t>(AuxtraceKind::cs_etm)}).put(version);
  out.put(std::uint64_t{format.pmu_type} << 32 | format.coresight_units.size());
  out.put(std::uint64_t{snapshots});
  for (const auto& unit : format.coresight_units) {
    for (const std::uint64_t word : unit) out.put(word);
  }
}

void put_event_descriptions(Builder& out, const TraceFormat& format) {
  const std::vector<EventDescription> events = events_of(format);
  out.put(static_cast<std::uint32_t>(events.size())).put(std::uint32_t{sizeof(Attr)});
  for (const EventDescription& event : events) {
    out.put(event.attr).put(static_cast<std::uint32_t>(event.ids.size())).put_string(event.name);
    for (const std::uint64_t id : event.ids) out.put(id);
  }
}

void describe_machine(std::map<Feature, Builder>& bodies, const TraceFormat& format) {
  utsname system{};
  uname(&system);
  bodies[Feature::hostname].put_string(system.nodename);
  bodies[Feature::os_release].put_string(system.release);
  bodies[Feature::arch].put_string(format.coresight_units.empty() ? "x86_64" : "aarch64");
  bodies[Feature::cpu_count]
      .put(static_cast<std::uint32_t>(sysconf(_SC_NPROCESSORS_CONF)))
      .put(static_cast<std::uint32_t>(sysconf(_SC_NPROCESSORS_ONLN)));
  if (const auto& cpu = format.cpu) {
    bodies[Feature::cpuid].put_string(
        fmt::format("GenuineIntel,{},{},{}", cpu->family, cpu->model, cpu->stepping));
  }
}

}  // namespace

std::vector<EventDescription> events_of(const TraceFormat& format) {
  using namespace attr_flag;
  const Attr common{
      .sample_period = 1,
      .sample_type = sample::ip | sample::tid | sample::time | sample::cpu | sample::identifier,
      .flags =
          sample_id_all | (format.user ? 0 : exclude_user) | (format.kernel ? 0 : exclude_kernel)};
  EventDescription trace{fmt::format("{}//", pmu_name_of(format)), common, {trace_event_id}};
  trace.attr.type = format.pmu_type;
  trace.attr.config = format.config;
  EventDescription host{"dummy", common, {sideband_event_id}};
  host.attr.type = software_pmu;
  host.attr.config = dummy_event;
  host.attr.flags |= mmap | mmap2 | comm | comm_exec | task | (format.per_cpu ? context_switch : 0);
  if (!format.guests) return {trace, host};
  EventDescription guest{"dummy:G", host.attr, std::vector<std::uint64_t>(max_guest_cpus)};
  std::iota(guest.ids.begin(), guest.ids.end(), first_guest_id);
  return {trace, host, guest};
}

void put_opening_records(Builder& out, const TraceFormat& format, bool snapshots) {
  if (const auto& rate = format.rate) {
    constexpr std::uint64_t zero_is_valid = 1;
    out.begin(RecordType::time_conversion)
        .put(std::array<std::uint64_t, 6>{rate->shift, rate->multiplier, rate->zero, 0, 0,
                                          zero_is_valid})
        .end();
  }
  out.begin(RecordType::auxtrace_info);
  (format.coresight_units.empty() ? put_intel_pt_info : put_coresight_info)(out, format, snapshots);
  out.end();
}

Builder features_of(const TraceFormat& format, const std::vector<std::string>& command_line,
                    const std::vector<std::uint64_t>& trace_records, std::uint64_t at,
                    FileHeader& header) {
  std::map<Feature, Builder> bodies;
  describe_machine(bodies, format);
  put_event_descriptions(bodies[Feature::event_descriptions], format);
  bodies[Feature::pmu_mappings].put(1U).put(format.pmu_type).put_string(pmu_name_of(format));
  if (!command_line.empty()) {
    Builder& body = bodies[Feature::command_line].put<std::uint32_t>(command_line.size());
    for (const std::string& word : command_line) body.put_string(word);
  }
  if (!trace_records.empty()) {
    Builder& body = bodies[Feature::auxtrace_index].put<std::uint64_t>(trace_records.size());
    for (const std::uint64_t offset : trace_records) {
      body.put(Section{offset, sizeof(RecordHeader) + sizeof(AuxtraceBody)});
    }
  }

  Builder out;
  at += bodies.size() * sizeof(Section);
  for (const auto& [feature, body] : bodies) {
    header.features[0] |= std::uint64_t{1} << static_cast<unsigned>(feature);
    out.put(Section{at, body.size()});
    at += body.size();
  }
  for (const auto& [feature, body] : bodies) out.put_bytes(body.bytes());
  return out;
}

}  // namespace hwtrace::recording::perf
