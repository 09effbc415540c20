#include "recording/perf_builder.h"

#include <sys/mman.h>

#include <algorithm>

#include "base/fail.h"

namespace hwtrace::recording::perf {
namespace {

constexpr std::size_t max_written_name = 4095;
constexpr std::size_t max_note_text = 60 << 10;
constexpr std::size_t max_private_body = 65000;
constexpr std::size_t max_poke_bytes = 16 << 10;

std::uint16_t mode_of(const sideband::Task& task, bool kernel) {
  if (task.machine != 0) return kernel ? misc::guest_kernel : misc::guest_user;
  return kernel ? misc::kernel : misc::user;
}

Trailer trailer_of(const sideband::Record& record, std::uint64_t id) {
  return {record.task.pid, record.task.tid, record.time, record.cpu, 0, id};
}

struct SidebandEncoder {
  Builder& out;
  const sideband::Record& record;
  std::uint64_t id;
  bool cpu_wide_switches;
  const sideband::Task& task = record.task;

  Builder& begin(RecordType type, unsigned flags = 0, bool kernel = false) {
    return out.begin(type, mode_of(task, kernel) | flags);
  }
  void end() { out.end(trailer_of(record, id)); }

  void operator()(const sideband::Fork& fork) {
    begin(RecordType::fork)
        .put(ForkBody{task.pid, fork.parent_pid, task.tid, fork.parent_tid, record.time});
    end();
  }

  void operator()(const sideband::Exit& /*exit*/) {
    begin(RecordType::exit).put(ForkBody{task.pid, task.pid, task.tid, task.tid, record.time});
    end();
  }

  void operator()(const sideband::Name& name) {
    begin(RecordType::comm, name.exec ? misc::comm_exec : 0).put(TaskIds{task.pid, task.tid});
    out.put_name(name.comm);
    end();
  }

  void operator()(const sideband::Mapping& mapping) { put_mmap2(out, record, id, mapping); }

  void operator()(const sideband::Code& /*code*/) {}

  void operator()(const sideband::Switch& change) {
    const unsigned flags =
        (change.out ? misc::switch_out : 0) | (change.preempted ? misc::switch_preempted : 0);
    begin(cpu_wide_switches ? RecordType::switch_cpu_wide : RecordType::context_switch, flags);
    if (cpu_wide_switches) out.put(TaskIds{change.other_pid, change.other_tid});
    end();
  }

  void operator()(const sideband::TraceStart& /*start*/) {
    begin(RecordType::itrace_start).put(TaskIds{task.pid, task.tid});
    end();
  }

  void operator()(const sideband::VirtualCpu& cpu) {
    out.begin(RecordType::id_index).put(std::uint64_t{1});
    out.put(IdIndexEntry{.id = id, .tid = task.tid}).put(IdIndexGuest{cpu.machine, cpu.vcpu}).end();
  }

  void operator()(const sideband::KernelSymbol& symbol) {
    begin(RecordType::ksymbol, 0, true)
        .put(KsymbolBody{symbol.start, symbol.size, symbol.kind, symbol.removed});
    out.put_name(symbol.name);
    end();
  }

  void operator()(const sideband::TextPoke& poke) {
    const auto piece = [](Bytes bytes, std::size_t from) {
      bytes = bytes.subspan(std::min(from, bytes.size()));
      return bytes.first(std::min(max_poke_bytes, bytes.size()));
    };
    const std::size_t size = std::max(poke.old_bytes.size(), poke.new_bytes.size());
    for (std::size_t from = 0; from < size; from += max_poke_bytes) {
      const Bytes before = piece(poke.old_bytes, from);
      const Bytes after = piece(poke.new_bytes, from);
      begin(RecordType::text_poke, 0, true).put(poke.start + from);
      out.put(static_cast<std::uint16_t>(before.size()));
      out.put(static_cast<std::uint16_t>(after.size())).put_bytes(before).put_bytes(after);
      end();
    }
  }

  void operator()(const sideband::HardwareId& hardware) {
    begin(RecordType::aux_hardware_id).put(hardware.value);
    out.end(trailer_of(record, trace_event_id));
  }

  void operator()(const sideband::Lost& lost) {
    begin(RecordType::lost).put(id).put(lost.count);
    end();
  }

  void operator()(const sideband::Private& data) {
    if (data.body.size() > max_private_body) fail("a private sideband record is too long");
    out.begin(static_cast<PrivateKind>(data.kind)).put_bytes(data.body).end();
  }

  // A long text becomes several notes, cut after a line where there is one.
  void operator()(const sideband::Note& note) {
    std::string_view rest = note.text;
    do {
      std::string_view text = rest.substr(0, max_note_text);
      if (const auto line_end = text.rfind('\n'); text != rest && line_end != text.npos) {
        text = text.substr(0, line_end + 1);
      }
      out.begin(PrivateKind::note)
          .put(NoteBody{record.time, note.value, task.pid, task.tid, task.machine,
                        static_cast<std::uint16_t>(note.kind),
                        static_cast<std::uint16_t>(text.size())});
      out.put_bytes(text_bytes(text)).end();
      rest.remove_prefix(text.size());
    } while (!rest.empty());
  }
};

}  // namespace

Builder& Builder::put_bytes(Bytes bytes) {
  bytes_.append_range(bytes);
  return *this;
}

Builder& Builder::put_name(std::string_view text) {
  text = text.substr(0, max_written_name);
  put_bytes(text_bytes(text));
  bytes_.resize(size() - text.size() + align_up(text.size() + 1, 8));
  return *this;
}

Builder& Builder::put_string(std::string_view text) {
  const auto padded = static_cast<std::uint32_t>(align_up(text.size() + 1, 64));
  put(padded).put_bytes(text_bytes(text));
  bytes_.resize(size() - text.size() + padded);
  return *this;
}

Builder& Builder::begin(RecordType type, std::uint16_t misc) {
  record_start_ = size();
  return put(RecordHeader{type, misc});
}

Builder& Builder::begin(PrivateKind kind) {
  return begin(RecordType::hwtrace).put(PrivateHeader{.kind = kind});
}

Builder& Builder::end() {
  pad_record();
  auto header = load<RecordHeader>(&bytes_[record_start_]);
  if (header.type == RecordType::hwtrace) {
    bytes_.resize(std::max(size(), record_start_ + min_private_record_size));
  }
  header.size = static_cast<std::uint16_t>(size() - record_start_);
  store(&bytes_[record_start_], header);
  return *this;
}

Builder& Builder::end(const Trailer& trailer) {
  pad_record();
  return put(trailer).end();
}

void Builder::pad_record() { bytes_.resize(record_start_ + align_up(size() - record_start_, 8)); }

void put_sideband(Builder& out, const sideband::Record& record, std::uint64_t id,
                  bool cpu_wide_switches) {
  std::visit(SidebandEncoder{out, record, id, cpu_wide_switches}, record.what);
}

void put_mmap2(Builder& out, const sideband::Record& record, std::uint64_t id,
               const sideband::Mapping& mapping, const FileIdentity& identity) {
  Mmap2Extra extra{identity, PROT_READ | PROT_EXEC, MAP_PRIVATE};
  std::uint16_t flags = mode_of(record.task, mapping.kernel);
  if (!mapping.build_id.empty()) {
    BuildIdIdentity build_id;
    build_id.size = std::min(mapping.build_id.size(), build_id.bytes.size());
    std::copy_n(mapping.build_id.begin(), build_id.size, build_id.bytes.begin());
    store(&extra.identity, build_id);
    flags |= misc::mmap_build_id;
  }
  out.begin(RecordType::mmap2, flags)
      .put(MmapBody{record.task.pid, record.task.tid, mapping.start, mapping.size,
                    mapping.file_offset});
  out.put(extra).put_name(mapping.path).end(trailer_of(record, id));
}

}  // namespace hwtrace::recording::perf
