// What a perf.data says of its CoreSight trace.

#include <algorithm>

#include "recording/limits.h"
#include "recording/perf_aux.h"

namespace hwtrace::recording::perf {
namespace {

TraceUnit unit_from(std::uint64_t magic, std::int32_t cpu, Cursor registers) {
  const auto next = [&] { return static_cast<std::uint32_t>(registers.read<std::uint64_t>()); };
  TraceUnit unit{.cpu = cpu};
  unit.config = next();
  unit.trace_id = next() & 0x7f;
  if (magic == etm3_magic) {
    unit.id[1] = next();
    unit.id[0] = next();
    const bool is_ptm = (unit.id[0] >> 8 & 0xf) == 3;
    unit.kind = is_ptm ? TraceUnit::Kind::ptm : TraceUnit::Kind::etm3;
    return unit;
  }
  for (const unsigned number : {0, 1, 2, 8}) unit.id[number] = next();
  next();  // TRCAUTHSTATUS
  if (magic == ete_magic) {
    unit.kind = TraceUnit::Kind::ete;
    unit.architecture = next();
  }
  unit.has_virtual_time = !registers.at_end() && next() == 1;
  return unit;
}

}  // namespace

std::vector<TraceUnit> read_trace_units(Cursor& in, std::uint64_t version, std::uint32_t count) {
  if (count > limit::trace_units) {
    throw LimitError(fmt::format("it is past the limit of {} trace units", limit::trace_units));
  }
  std::vector<TraceUnit> units;
  while (units.size() < count) {
    const auto magic = in.read<std::uint64_t>();
    const auto cpu = static_cast<std::int32_t>(in.read<std::uint64_t>());
    if (magic != etm3_magic && magic != etm4_magic && magic != ete_magic) {
      fail("the trace unit of CPU {} is of an unknown kind, {:#x}", cpu, magic);
    }
    const std::uint64_t registers = version != 0          ? in.read<std::uint64_t>()
                                    : magic == etm3_magic ? 4
                                                          : 7;
    units.push_back(
        unit_from(magic, cpu, {in.take(in.checked_count(registers, 8) * 8), "a trace unit"}));
  }
  return units;
}

// Each AUX record tells of one run of the sink, which begins with a fresh frame.
void lay_out_bursts(const AuxCollector::Buffer& buffer, bool snapshots, Stream& stream) {
  std::vector<AuxCollector::Report> reports = buffer.reports;
  for (AuxCollector::Report& report : reports) {
    AuxBody& body = report.body;
    if (body.flags & aux_flag::overwrite) body.offset -= std::min(body.offset, body.size);
  }
  std::ranges::stable_sort(reports, {}, [](const auto& report) { return report.body.offset; });
  const bool framed = reports.empty() || !(reports.front().body.flags & aux_flag::unframed);
  auto report = reports.begin();
  std::uint64_t done = 0;  // as the pieces count offsets
  for (const AuxCollector::Piece& piece : buffer.pieces) {
    const std::uint64_t base = stream.bytes.size();
    const std::uint64_t end = piece.offset + piece.bytes.size();
    std::vector<Burst>& bursts = stream.coresight.bursts;
    const std::size_t known = bursts.size();
    stream.bytes.append(piece.bytes);
    for (; report != reports.end() && report->body.offset < end; ++report) {
      const AuxBody& body = report->body;
      const std::uint64_t from = std::max({body.offset, piece.offset, done});
      const std::uint64_t to = std::min(body.offset + body.size, end);
      // A sink that overflows keeps the newest bytes, so the loss lies before them.
      if ((body.flags & aux_flag::truncated) &&
          (stream.losses.empty() || stream.losses.back() < base + from - piece.offset)) {
        stream.losses.push_back(base + from - piece.offset);
      }
      if (from >= to) continue;
      bursts.push_back(
          {base + from - piece.offset, to - from, framed, report->cpu, report->tid, report->time});
      done = to;
    }
    if (bursts.size() == known && !(snapshots && end <= done)) {
      bursts.push_back({base, piece.bytes.size(), framed, buffer.cpu, buffer.tid});
    }
  }
  if (buffer.is_cut) stream.losses.push_back(stream.bytes.size());
}

}  // namespace hwtrace::recording::perf
