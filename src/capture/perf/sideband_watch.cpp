#include "capture/perf/sideband_watch.h"

#include <sys/mman.h>

#include "base/cursor.h"
#include "hwtrace/record.h"
#include "recording/perf_format.h"

namespace hwtrace::capture::perf {
namespace {

namespace format = recording::perf;

constexpr std::size_t sideband_ring_size = 256 << 10;

std::string rest_as_name(Cursor& body) { return std::string(body.padded_text(body.remaining())); }

std::vector<std::uint8_t> copy_of(Bytes bytes) { return {bytes.begin(), bytes.end()}; }

// Returns false for a record of no interest.
bool read_content(const format::RecordHeader& header, Cursor& body, sideband::Record& record,
                  bool& writable) {
  using enum format::RecordType;
  switch (header.type) {
    case mmap2: {
      const auto range = body.read<format::MmapBody>();
      writable = (body.read<format::Mmap2Extra>().protection & PROT_WRITE) != 0;
      record.task = {range.pid, range.tid};
      record.what =
          sideband::Mapping{range.start, range.size, range.file_offset, rest_as_name(body)};
      return true;
    }
    case comm: {
      const auto task = body.read<format::TaskIds>();
      record.task = {task.pid, task.tid};
      record.what =
          sideband::Name{rest_as_name(body), (header.misc & format::misc::comm_exec) != 0};
      return true;
    }
    case fork:
    case exit: {
      const auto task = body.read<format::ForkBody>();
      record.task = {task.pid, task.tid};
      record.what = sideband::Fork{task.parent_pid, task.parent_tid};
      if (header.type == exit) record.what = sideband::Exit{};
      return true;
    }
    case context_switch:
    case switch_cpu_wide: {
      const auto other =
          header.type == switch_cpu_wide ? body.read<format::TaskIds>() : format::TaskIds{-1, -1};
      record.what = sideband::Switch{(header.misc & format::misc::switch_out) != 0,
                                     (header.misc & format::misc::switch_preempted) != 0, other.pid,
                                     other.tid};
      return true;
    }
    case ksymbol: {
      const auto symbol = body.read<format::KsymbolBody>();
      record.what = sideband::KernelSymbol{symbol.start, symbol.size, rest_as_name(body),
                                           symbol.kind, (symbol.flags & 1) != 0};
      return true;
    }
    case text_poke: {
      const auto start = body.read<Address>();
      const auto sizes = body.read<std::array<std::uint16_t, 2>>();
      record.what =
          sideband::TextPoke{start, copy_of(body.take(sizes[0])), copy_of(body.take(sizes[1]))};
      return true;
    }
    case lost:
      record.what = sideband::Lost{body.read<std::array<std::uint64_t, 2>>()[1]};
      return true;
    default:
      return false;
  }
}

}  // namespace

SidebandWatch::SidebandWatch(System& system, const Scope& scope, Subject subject) {
  perf_event_attr attr = dummy_attr(scope);
  attr.mmap = attr.mmap2 = attr.context_switch = subject == Subject::tasks;
  attr.comm = attr.comm_exec = attr.task = subject != Subject::kernel_code;
  attr.ksymbol = attr.text_poke = subject == Subject::kernel_code;
  attr.watermark = 1;
  attr.wakeup_watermark = subject == Subject::names ? 1 : sideband_ring_size / 8;
  const std::size_t size = sideband_ring_size / (subject == Subject::names ? 4 : 1);
  for (const std::int32_t cpu : parse_cpu_list("all")) {
    CpuEvents& events = cpus_.emplace_back(system, attr, scope, cpu, size);
    if (!scope.from_exec) events.set_enabled(true);
  }
}

void SidebandWatch::drain(const Take& take) {
  for (CpuEvents& events : cpus_) {
    events.drain([&](Bytes bytes) {
      Cursor body(bytes.first(bytes.size() - sizeof(format::Trailer)), "a record from the kernel");
      const auto header = body.read<format::RecordHeader>();
      sideband::Record record = stamp_of(bytes);
      bool writable = false;
      if (read_content(header, body, record, writable)) take(std::move(record), writable);
    });
  }
}

std::vector<CpuEvents*> SidebandWatch::events() {
  std::vector<CpuEvents*> all;
  all.reserve(cpus_.size());
  for (CpuEvents& events : cpus_) all.push_back(&events);
  return all;
}

}  // namespace hwtrace::capture::perf
