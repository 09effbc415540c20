#include "recording/perf_records.h"

#include <algorithm>

#include "base/text.h"
#include "recording/limits.h"
#include "recording/readers.h"
#include "recording/stored_file.h"
#include "recording/vm_records.h"

namespace hwtrace::recording {
namespace perf {
namespace {

constexpr std::uint32_t tracepoint_pmu = 2;
constexpr std::uint32_t executable_protection = 4;
constexpr std::size_t sched_switch_next_pid = 56;

Origin with_task(Origin origin, std::int32_t pid, std::int32_t tid) {
  origin.task.pid = pid;
  origin.task.tid = tid;
  return origin;
}

std::string_view rest_as_text(Cursor& in) { return in.padded_text(in.remaining()); }

}  // namespace

void RecordParser::add(const Origin& origin, decltype(Change::what) what, bool kernel) {
  if (recording_.changes.size() == limit::changes) {
    throw LimitError(fmt::format(
        "it is past the limit of {} mappings, code versions and thread changes", limit::changes));
  }
  recording_.changes.push_back({origin.time, origin.task, kernel, what});
}

std::optional<CopiedCode> RecordParser::copied_code(const MmapBody& mapping,
                                                    std::uint64_t record) const {
  Cursor in(file_, "copied code");
  if (record > file_.size() || file_.size() - record < min_private_record_size) return std::nullopt;
  in.skip(record);
  if (in.read<RecordHeader>().type != RecordType::hwtrace ||
      in.read<PrivateHeader>().magic != private_magic) {
    return std::nullopt;
  }
  const auto body = in.read<CodeBody>();
  const std::string_view name = as_text(in.take(body.name_size));
  const std::uint64_t size = std::min<std::uint64_t>(body.code_size, mapping.size);
  return CopiedCode{mapping.start, in.take(size), name};
}

void RecordParser::parse_mapping(const RecordHeader& header, Cursor in, Origin origin) {
  const auto body = in.read<MmapBody>();
  FileMapping mapping{body.start, std::min(body.size, ~body.start), body.file_offset};
  const unsigned mode = header.misc & misc::mode_mask;
  const bool kernel = mode == misc::kernel || mode == misc::guest_kernel;
  origin = with_task(origin, body.pid, body.tid);
  // perf names a guest's kernel by the VM's pid, in records that it makes up.
  if (origin.task.machine == unknown_guest && kernel && body.pid > 0)
    origin.task.machine = body.pid;
  if (header.type == RecordType::mmap2) {
    const Bytes identity = in.rest();
    const auto extra = in.read<Mmap2Extra>();
    if (extra.protection != 0 && !(extra.protection & executable_protection)) return;
    if (header.misc & misc::mmap_build_id) {
      mapping.build_id = identity.subspan(4, std::min<std::size_t>(identity[0], 20));
    } else if (extra.identity.inode == copied_code_inode) {
      if (const auto code = copied_code(body, extra.identity.generation)) {
        return add(origin, *code, kernel);
      }
      mapping.path = "[lost copy]";
    }
  }
  if (header.misc & misc::mmap_data) return;
  if (mapping.path.empty()) mapping.path = rest_as_text(in);
  add(origin, mapping, kernel);
}

void RecordParser::parse_switch(const RecordHeader& header, Cursor in, const Origin& origin) {
  Switch change{origin.time, origin.task, origin.cpu};
  if (header.type == RecordType::itrace_start) {
    const auto ids = in.read<TaskIds>();
    change.task = with_task(origin, ids.pid, ids.tid).task;
    change.kind = SwitchKind::trace_start;
  } else if (header.misc & misc::switch_out) {
    change.kind = header.misc & misc::switch_preempted ? SwitchKind::preempted : SwitchKind::out;
    if (header.type == RecordType::switch_cpu_wide) {
      change.next_pid = in.read<std::int32_t>();
      change.next_tid = in.read<std::int32_t>();
    }
  }
  recording_.switches.push_back(change);
}

void RecordParser::parse_sample(Bytes body) {
  const Sample sample = events_.read_sample(body);
  const Origin& origin = sample.origin;
  if (!sample.aux.empty()) aux_.add_sample(sample);
  if (!sample.aux.empty() || sample.raw.size() < sched_switch_next_pid + 4 ||
      origin.attr->type != tracepoint_pmu || !aux_.uses_tracepoint()) {
    return;
  }
  recording_.switches.push_back({origin.time, origin.task, origin.cpu, -1,
                                 load<std::int32_t>(&sample.raw[sched_switch_next_pid]),
                                 SwitchKind::out});
}

void RecordParser::parse_kernel_record(const RecordHeader& header, Bytes body) {
  const Origin origin = events_.take_trailer(body, header.misc);
  Cursor in(body, "a record");
  switch (header.type) {
    case RecordType::mmap:
    case RecordType::mmap2:
      return parse_mapping(header, in, origin);
    case RecordType::comm: {
      const auto ids = in.read<TaskIds>();
      return add(with_task(origin, ids.pid, ids.tid),
                 Name{rest_as_text(in), (header.misc & misc::comm_exec) != 0});
    }
    case RecordType::fork:
    case RecordType::exit: {
      const auto ids = in.read<ForkBody>();
      const Origin task = with_task(origin, ids.pid, ids.tid);
      if (header.type == RecordType::exit) return add(task, Exit{});
      if (++threads_ > limit::threads) {
        throw LimitError(fmt::format("it is past the limit of {} threads", limit::threads));
      }
      return add(task, Fork{ids.parent_pid, ids.parent_tid, !(header.misc & misc::fork_exec)});
    }
    case RecordType::itrace_start:
    case RecordType::context_switch:
    case RecordType::switch_cpu_wide:
      return parse_switch(header, in, origin);
    case RecordType::aux:
      if (origin.task.pid > 0) recording_.pids[origin.task.tid] = origin.task.pid;
      return aux_.add_report(in.read<AuxBody>(), origin);
    case RecordType::aux_hardware_id:
      return aux_.add_trace_id(origin.cpu, in.read<std::uint64_t>());
    case RecordType::ksymbol: {
      const auto symbol = in.read<KsymbolBody>();
      return add(origin,
                 KernelSymbol{symbol.start, symbol.size, rest_as_text(in), symbol.kind == 1,
                              (symbol.flags & 1) != 0},
                 true);
    }
    case RecordType::text_poke: {
      const auto start = in.read<Address>();
      const auto sizes = in.read<std::array<std::uint16_t, 2>>();
      const Bytes old_bytes = in.take(sizes[0]);
      return add(origin, TextPoke{start, old_bytes, in.take(sizes[1])}, true);
    }
    case RecordType::lost:
      in.skip(8);
      lost_ += in.read<std::uint64_t>();
      return;
    default:
      return;
  }
}

void RecordParser::parse_id_index(Cursor in) {
  const std::size_t count = in.checked_count(in.read<std::uint64_t>(), sizeof(IdIndexEntry));
  Cursor entries(in.take(count * sizeof(IdIndexEntry)), "ID_INDEX");
  if (in.remaining() < count * sizeof(IdIndexGuest)) return;
  while (!entries.at_end()) {
    const auto entry = entries.read<IdIndexEntry>();
    const auto guest = in.read<IdIndexGuest>();
    const VirtualCpu cpu{static_cast<std::int32_t>(guest.machine),
                         static_cast<std::int32_t>(guest.vcpu)};
    if (cpu.machine == 0) continue;
    events_.set_guest(entry.id, cpu);
    add(with_task({}, cpu.machine, static_cast<std::int32_t>(entry.tid)), cpu);
  }
}

void RecordParser::parse_private(Cursor in) {
  if (in.remaining() < sizeof(PrivateHeader)) return;
  const auto header = in.read<PrivateHeader>();
  if (header.magic != private_magic || header.kind == PrivateKind::code) return;
  if (header.kind == PrivateKind::kernel_code) {
    const auto code = in.read<KernelCodeBody>();
    return add({{.machine = code.machine}, code.time}, CopiedCode{code.start, in.take(code.size)},
               true);
  }
  if (header.kind != PrivateKind::note) {
    recording_.private_records.push_back(
        {static_cast<std::uint16_t>(header.kind), header.version, in.rest()});
    return;
  }
  const auto note = in.read<NoteBody>();
  recording_.notes.push_back({note.time,
                              {note.pid, note.tid, note.machine},
                              NoteKind{note.kind},
                              note.value,
                              as_text(in.take(note.text_size))});
}

void RecordParser::parse_tool_record(const RecordHeader& header, Cursor in) {
  switch (header.type) {
    case RecordType::header_attr: {
      Cursor ahead = in;
      const Bytes attr = in.take(std::max(ahead.read<std::array<std::uint32_t, 2>>()[1], 64U));
      return events_.add(attr, in.rest());
    }
    case RecordType::hwtrace:
      return parse_private(in);
    case RecordType::header_build_id:
      return parse_build_id(header, in);
    case RecordType::id_index:
      return parse_id_index(in);
    case RecordType::auxtrace_info: {
      const auto kind = in.read<AuxtraceKind>();
      in.skip(4);
      aux_.set_info(kind, in.rest());
      samples_matter_ |= aux_.uses_tracepoint();
      return;
    }
    case RecordType::time_conversion: {
      const auto [shift, multiplier, zero] = in.read<std::array<std::uint64_t, 3>>();
      if (shift < 64 && multiplier != 0) recording_.rate = {shift, multiplier, zero};
      return;
    }
    case RecordType::header_feature: {
      const auto bit = in.read<std::uint64_t>();
      return parse_feature(bit, in.rest());
    }
    default:
      return;
  }
}

bool RecordParser::keeps_views(RecordType type) const {
  using enum RecordType;
  if (type == sample) return samples_matter_;
  return type != context_switch && type != switch_cpu_wide && type != finished_round &&
         type != fork && type != exit && type != aux && type != auxtrace;
}

void RecordParser::parse(const RecordHeader& header, Bytes body) {
  ++counts_[std::min<std::size_t>(static_cast<std::uint32_t>(header.type), counts_.size() - 1)];
  for (; events_seen_ < events_.all().size(); ++events_seen_) {
    samples_matter_ |= (events_.all()[events_seen_].sample_type & sample::aux) != 0;
  }
  try {
    if (header.type >= RecordType::header_attr) {
      parse_tool_record(header, {body, "a record"});
    } else if (header.type != RecordType::sample) {
      parse_kernel_record(header, body);
    } else if (samples_matter_) {
      parse_sample(body);
    }
  } catch (const LimitError&) {
    throw;
  } catch (const Error&) {
    if (++damaged_ > limit::damaged_records) {
      throw LimitError(
          fmt::format("it is past the limit of {} damaged records", limit::damaged_records));
    }
  }
}

void RecordParser::add_guest_clocks() {
  for (const Note& note : recording_.notes) {
    if (note.kind != NoteKind::guest_clock) continue;
    GuestClock clock{note.task.pid, note.task.tid, static_cast<std::int64_t>(note.value)};
    std::from_chars(note.text.data(), note.text.data() + note.text.size(), clock.scale);
    if (clock.scale > 0) recording_.guest_clocks.push_back(clock);
  }
}

void RecordParser::finish() {
  for (std::uint32_t type = 0; type < counts_.size(); ++type) {
    if (counts_[type] != 0) recording_.record_counts[type] = counts_[type];
  }
  if (damaged_ != 0) {
    recording_.warnings.push_back(fmt::format("damaged records were skipped: {}", damaged_));
  }
  if (lost_ != 0) {
    recording_.warnings.push_back(fmt::format(
        "the recorder lost {} records, so threads and mappings may be missing; record with a "
        "larger buffer (perf: -m)",
        lost_));
  }
  std::string page_table_lines;
  for (const Note& note : recording_.notes) {
    if (note.kind == NoteKind::cr3_mappings) page_table_lines += note.text;
  }
  if (!page_table_lines.empty())
    read_simple_pt_sideband(recording_, recording_.keep(page_table_lines));
  recording_.sort_sideband();
  collect_stored_files(recording_);
  add_guest_clocks();
  aux_.finish(events_, recording_);
  assign_to_named_machine(recording_);
}

}  // namespace perf

std::string record_name(std::uint32_t type) {
  constexpr std::string_view kernel_names =
      "MMAP LOST COMM EXIT THROTTLE UNTHROTTLE FORK READ SAMPLE MMAP2 AUX ITRACE_START "
      "LOST_SAMPLES SWITCH SWITCH_CPU_WIDE NAMESPACES KSYMBOL BPF_EVENT CGROUP TEXT_POKE "
      "AUX_OUTPUT_HW_ID";
  constexpr std::string_view tool_names =
      "ATTR HWTRACE TRACING_DATA BUILD_ID FINISHED_ROUND ID_INDEX AUXTRACE_INFO AUXTRACE "
      "AUXTRACE_ERROR THREAD_MAP CPU_MAP STAT_CONFIG STAT STAT_ROUND EVENT_UPDATE TIME_CONV "
      "FEATURE COMPRESSED FINISHED_INIT COMPRESSED2";
  std::string_view names = type < 64 ? kernel_names : tool_names;
  for (std::uint32_t at = type < 64 ? 1 : 64; !names.empty(); ++at) {
    const std::string_view name = take_word(names);
    if (at == type) return std::string(name);
  }
  return fmt::format("TYPE_{}", type);
}

}  // namespace hwtrace::recording
