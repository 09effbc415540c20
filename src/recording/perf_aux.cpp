#include "recording/perf_aux.h"

#include <algorithm>
#include <bit>

#include "base/text.h"
#include "recording/limits.h"

namespace hwtrace::recording::perf {
namespace {

constexpr std::string_view how_to_record =
    "record one with 'hwtrace record -- CMD' or 'perf record -e intel_pt//u -- CMD'";
constexpr std::uint64_t tnt_disable = 1ULL << 55;
constexpr std::uint64_t event_enable = 1ULL << 31;
constexpr std::uint32_t sampled_index = ~std::uint32_t{0};
constexpr std::size_t max_filters = 8;

struct IntelPtInfo {
  std::array<std::uint64_t, pt_slot::count> slots{};
  std::string_view filter;
  bool has_event_trace = false;
};

IntelPtInfo read_intel_pt_info(Bytes body) {
  IntelPtInfo info;
  Cursor in(body, "AUXTRACE_INFO");
  for (std::uint64_t& slot : info.slots) slot = in.remaining() >= 8 ? in.read<std::uint64_t>() : 0;
  if (const std::uint64_t size = info.slots[pt_slot::filter_size]; size != 0) {
    info.filter = in.padded_text(std::min<std::uint64_t>(align_up(size + 1, 8), in.remaining()));
  }
  info.has_event_trace = in.remaining() >= 8 && in.read<std::uint64_t>() != 0;
  return info;
}

Attr attr_of_pmu(const Events& events, std::uint64_t type) {
  const auto found = std::ranges::find(events.all(), type, &Attr::type);
  return found != events.all().end() ? *found : Attr{};
}

pt::TraceConfig config_of(const IntelPtInfo& info, std::uint64_t config) {
  const auto& slots = info.slots;
  const std::uint64_t period_mask = slots[pt_slot::mtc_period_mask];
  const auto period =
      period_mask == 0 ? 0 : (config & period_mask) >> std::countr_zero(period_mask);
  return {.clock = {static_cast<unsigned>(period & 0xf),
                    static_cast<std::uint32_t>(slots[pt_slot::tsc_ctc_numerator]),
                    static_cast<std::uint32_t>(slots[pt_slot::tsc_ctc_denominator]),
                    static_cast<std::uint8_t>(slots[pt_slot::nominal_ratio])},
          .return_compression = !(config & slots[pt_slot::no_return_compression_mask]),
          .branches = !(config & rtit::enable) || (config & rtit::branches),
          .tnt = !(config & tnt_disable),
          .event_trace = info.has_event_trace && (config & event_enable)};
}

// The run-time ranges of "filter ADDRESS/SIZE[@PATH], ...", for each process; -1 is for all.
std::map<std::int32_t, std::vector<AddressRange>> filter_ranges(std::string_view filter,
                                                                const Recording& recording) {
  std::map<std::int32_t, std::vector<AddressRange>> ranges;
  std::string spaced(filter);
  std::ranges::replace(spaced, ',', ' ');
  std::string_view rest = spaced;
  for (std::size_t count = 0; !rest.empty() && count < max_filters; ++count) {
    const bool is_filter = take_word(rest) == "filter";
    const std::string_view word = take_word(rest);
    const std::string_view numbers = word.substr(0, word.find('@'));
    const std::size_t slash = numbers.find('/');
    const auto first = number_from(numbers.substr(0, slash));
    const auto size = number_from(numbers.substr(slash + 1));
    if (!is_filter || !first || !size || slash == std::string_view::npos) continue;
    if (numbers == word) ranges[-1].push_back({*first, *first + *size - 1});
    for (const Change& change : recording.changes) {
      const auto* mapping = std::get_if<FileMapping>(&change.what);
      if (numbers == word || mapping == nullptr ||
          mapping->path != word.substr(numbers.size() + 1) ||
          *first >= mapping->offset + mapping->size || *first + *size <= mapping->offset) {
        continue;
      }
      const Address start = mapping->start - mapping->offset + *first;
      std::vector<AddressRange>& known = ranges[change.task.pid];
      if (known.size() < max_filters) known.push_back({start, start + *size - 1});
    }
  }
  return ranges;
}

// A stream in which several processes have the file at different places gets no ranges.
void set_filters(std::string_view filter, Recording& recording) {
  auto ranges = filter_ranges(filter, recording);
  const std::vector<AddressRange> absolute = ranges[-1];
  ranges.erase(-1);
  for (Stream& stream : recording.streams) {
    const auto pid = recording.pids.find(stream.tid);
    const auto own = ranges.size() == 1            ? ranges.begin()
                     : pid != recording.pids.end() ? ranges.find(pid->second)
                                                   : ranges.end();
    if (own != ranges.end()) stream.pt.filters = own->second;
    if (own == ranges.end() && !ranges.empty()) continue;
    stream.pt.filters.append_range(absolute);
  }
}

}  // namespace

AuxCollector::Buffer& AuxCollector::buffer_for(std::uint32_t index, std::int32_t cpu,
                                               std::int32_t tid) {
  latest_ = &buffers_[{index, cpu, cpu < 0 ? tid : -1}];
  if (buffers_.size() > limit::streams) {
    throw LimitError(fmt::format("it is past the limit of {} trace streams", limit::streams));
  }
  latest_->cpu = std::max(cpu, -1);
  latest_->tid = tid;
  return *latest_;
}

void AuxCollector::add_trace(const AuxtraceBody& header, Bytes bytes) {
  Buffer& buffer = buffer_for(header.index, header.cpu, header.tid);
  if (buffer.pieces.empty()) buffer.reference = header.reference;
  buffer.pieces.push_back({bytes, header.offset});
}

void AuxCollector::add_sample(const Sample& sample) {
  const bool per_cpu = read_intel_pt_info(info_).slots[pt_slot::per_cpu] != 0;
  Buffer& buffer =
      buffer_for(sampled_index, per_cpu ? sample.origin.cpu : -1, sample.origin.task.tid);
  buffer.is_sampled = true;
  buffer.sample_time = sample.origin.time;
  buffer.pieces.push_back({sample.aux, 0});
}

void AuxCollector::add_report(const AuxBody& report, const Origin& origin) {
  if (kind_ == AuxtraceKind::intel_pt &&
      !(report.flags & (aux_flag::truncated | aux_flag::partial)))
    return;
  reports_.push_back({report, origin.time, origin.cpu, origin.task.tid});
}

void AuxCollector::note_cut() {
  if (latest_ != nullptr) latest_->is_cut = true;
}

bool AuxCollector::uses_tracepoint() const {
  return kind_ == AuxtraceKind::intel_pt &&
         read_intel_pt_info(info_).slots[pt_slot::switch_source] == 1;
}

void AuxCollector::hand_out_reports(Recording& recording) {
  std::map<std::int32_t, Buffer*> by_cpu;
  std::map<std::int32_t, Buffer*> by_thread;
  for (auto& [key, buffer] : buffers_) {
    (buffer.cpu >= 0 ? by_cpu[buffer.cpu] : by_thread[buffer.tid]) = &buffer;
  }
  bool partial = false;
  for (const Report& report : reports_) {
    partial |= (report.body.flags & aux_flag::partial) != 0;
    if (const auto cpu = by_cpu.find(report.cpu); cpu != by_cpu.end()) {
      cpu->second->reports.push_back(report);
    } else if (const auto thread = by_thread.find(report.tid); thread != by_thread.end()) {
      thread->second->reports.push_back(report);
    } else if (buffers_.size() == 1 && by_cpu.empty()) {
      by_thread.begin()->second->reports.push_back(report);
    }
  }
  if (partial) {
    recording.warnings.emplace_back(
        "the kernel marked some trace as partial; an older CPU cannot trace while KVM is in use");
  }
}

void AuxCollector::finish_intel_pt(const Events& events, Recording& recording) {
  const IntelPtInfo info = read_intel_pt_info(info_);
  const auto& slots = info.slots;
  const Attr attr = attr_of_pmu(events, slots[pt_slot::pmu_type]);
  const bool has_rate = slots[pt_slot::time_zero_valid] != 0 && slots[pt_slot::time_shift] < 64 &&
                        slots[pt_slot::time_multiplier] != 0;
  if (has_rate) {
    recording.rate = {slots[pt_slot::time_shift], slots[pt_slot::time_multiplier],
                      slots[pt_slot::time_zero]};
  }
  recording.traces_kernel = !(attr.flags & attr_flag::exclude_kernel);
  Stream common{.time = recording.rate,
                .timed = has_rate && (attr.config & slots[pt_slot::tsc_mask]) &&
                         (attr.sample_type & sample::time),
                .pt = config_of(info, attr.config)};
  common.pt.cpu = cpu_;
  for (const auto& [key, buffer] : buffers_) {
    Stream& stream = recording.streams.emplace_back(common);
    stream.cpu = buffer.cpu;
    // Without time, switches cannot be placed; perf too then takes the command's thread.
    stream.tid = buffer.cpu < 0 || !stream.timed ? buffer.tid : -1;
    stream.reference = buffer.is_sampled
                           ? stream.time.ticks_in(buffer.sample_time - stream.time.zero)
                           : buffer.reference;
    (buffer.is_sampled || slots[pt_slot::snapshot_mode] != 0 ? join_snapshots : join_pieces)(
        buffer, stream);
  }
  if (!common.timed && !buffers_.empty() && buffers_.begin()->second.cpu >= 0) {
    recording.warnings.emplace_back(
        "the trace is per CPU but has no time stamps, so its threads cannot be told apart; record "
        "with tsc=1 or --per-thread");
  }
  if (!info.filter.empty()) set_filters(info.filter, recording);
}

void AuxCollector::finish_coresight(const Events& events, Recording& recording) {
  Cursor in(info_, "the list of CoreSight units");
  const auto version = in.read<std::uint64_t>();
  const auto count = in.read<std::uint32_t>();
  const Attr attr = attr_of_pmu(events, in.read<std::uint32_t>());
  const bool snapshots = in.read<std::uint64_t>() != 0;
  std::vector<TraceUnit> units = read_trace_units(in, version, count);
  for (TraceUnit& unit : units) {
    unit.has_virtual_time &= recording.rate.shift != 0;
    const auto reported = trace_ids_.find(unit.cpu);
    if (reported != trace_ids_.end()) unit.trace_id = reported->second & 0x7f;
  }
  recording.traces_kernel = !(attr.flags & attr_flag::exclude_kernel);
  const auto shared = std::make_shared<const std::vector<TraceUnit>>(std::move(units));
  for (const auto& [key, buffer] : buffers_) {
    Stream& stream = recording.streams.emplace_back(Stream{.protocol = Protocol::coresight,
                                                           .cpu = buffer.cpu,
                                                           .tid = buffer.cpu < 0 ? buffer.tid : -1,
                                                           .coresight = {shared}});
    lay_out_bursts(buffer, snapshots, stream);
    stream.time = recording.rate;
    stream.timed = std::ranges::any_of(stream.coresight.bursts,
                                       [](const Burst& burst) { return burst.time != 0; });
  }
}

void AuxCollector::finish(const Events& events, Recording& recording) {
  hand_out_reports(recording);
  if (kind_ == AuxtraceKind::intel_pt) finish_intel_pt(events, recording);
  if (kind_ == AuxtraceKind::cs_etm) finish_coresight(events, recording);
  if (!recording.streams.empty()) return;
  std::string& why = recording.why_no_trace;
  if (kind_ == AuxtraceKind::intel_bts || kind_ == AuxtraceKind::arm_spe) {
    why = fmt::format("it holds {} data, which hwtrace does not decode; {}",
                      kind_ == AuxtraceKind::arm_spe ? "Arm SPE" : "Intel BTS", how_to_record);
  } else if (kind_ == AuxtraceKind{}) {
    why = fmt::format("it was recorded without a trace event; {}", how_to_record);
  } else {
    why =
        "tracing was set up, but no trace data reached the file; check the filters "
        "and triggers, and record again with 'hwtrace record -- CMD'";
  }
}

}  // namespace hwtrace::recording::perf
