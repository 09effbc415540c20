// How the pieces of one Intel PT buffer become one stream.

#include <algorithm>
#include <cstring>

#include "pt/sync.h"
#include "recording/perf_aux.h"

namespace hwtrace::recording::perf {
namespace {

constexpr std::size_t max_padding = 7;
// Without time stamps, trace that repeats itself can nearly match at every PSB.
constexpr int max_overlap_tries = 64;

void add_loss(Stream& stream, std::uint64_t offset) {
  if (stream.losses.empty() || stream.losses.back() < offset) stream.losses.push_back(offset);
}

Bytes without_padding(Bytes bytes) {
  for (std::size_t i = 0; i < max_padding && !bytes.empty() && bytes.back() == 0; ++i) {
    bytes = bytes.first(bytes.size() - 1);
  }
  return bytes;
}

std::optional<Ticks> tsc_at(Bytes trace, std::uint64_t psb) {
  return pt::read_psb_header(Rope(trace), psb).tsc;
}

// The last PSB that has a time stamp, if the last or the one before it has.
std::optional<std::uint64_t> last_timed_psb(Bytes trace) {
  const Rope rope(trace);
  std::optional<std::uint64_t> psb = pt::find_psb_before(rope, rope.size());
  if (psb && !tsc_at(trace, *psb)) psb = pt::find_psb_before(rope, *psb);
  return psb && tsc_at(trace, *psb) ? psb : std::nullopt;
}

// How many bytes at the start of `next` reach up to the end of `last`; nothing if they do not meet.
std::optional<std::size_t> overlap_of(Bytes last, Bytes next) {
  if (const auto psb = last_timed_psb(last)) {
    const Bytes tail = last.subspan(*psb);
    const void* found = ::memmem(next.data(), next.size(), tail.data(), tail.size());
    if (found != nullptr)
      return static_cast<const std::uint8_t*>(found) - next.data() + tail.size();
    const auto next_psb = last_timed_psb(next);
    const bool is_older = next_psb && tsc_at(next, *next_psb) <= tsc_at(last, *psb);
    return is_older ? std::optional(next.size() + 1) : std::nullopt;
  }
  const Rope rope(last);
  int tries = 0;
  for (std::uint64_t psb = pt::find_psb(rope, last.size() - std::min(last.size(), next.size()));
       psb < last.size() && tries < max_overlap_tries; psb = pt::find_psb(rope, psb + 1)) {
    const Bytes tail = last.subspan(psb);
    const auto same =
        static_cast<std::size_t>(std::ranges::mismatch(tail, next).in1 - tail.begin());
    if (same == tail.size()) return same;
    tries += same > tail.size() / max_overlap_tries ? 1 : 0;
  }
  return std::nullopt;
}

}  // namespace

void join_pieces(const AuxCollector::Buffer& buffer, Stream& stream) {
  std::vector<std::uint64_t> breaks;  // as the pieces count offsets
  for (const AuxCollector::Report& report : buffer.reports) {
    if (report.body.flags & aux_flag::truncated)
      breaks.push_back(report.body.offset + report.body.size);
  }
  std::ranges::sort(breaks);
  auto next_break = breaks.begin();
  for (auto piece = buffer.pieces.begin(); piece != buffer.pieces.end(); ++piece) {
    const bool is_last = piece + 1 == buffer.pieces.end();
    const std::uint64_t padded_end = piece->offset + piece->bytes.size();
    // What follows, another piece or a loss, tells how much of the end is padding.
    const std::uint64_t end = !is_last         ? piece[1].offset
                              : breaks.empty() ? padded_end
                                               : breaks.back();
    const std::uint64_t padding = padded_end - end;
    const Bytes bytes =
        piece->bytes.first(piece->bytes.size() -
                           (padding <= std::min(max_padding, piece->bytes.size()) ? padding : 0));
    for (; next_break != breaks.end() && *next_break <= piece->offset + bytes.size();
         ++next_break) {
      add_loss(stream, stream.bytes.size() + std::max(*next_break, piece->offset) - piece->offset);
    }
    stream.bytes.append(bytes);
    if (end > padded_end) add_loss(stream, stream.bytes.size());
  }
  if (buffer.is_cut) add_loss(stream, stream.bytes.size());
}

void join_snapshots(const AuxCollector::Buffer& buffer, Stream& stream) {
  Bytes last;
  for (const AuxCollector::Piece& piece : buffer.pieces) {
    const Bytes next = piece.bytes.subspan(pt::find_psb(Rope(piece.bytes), 0));
    if (next.empty()) continue;
    const Bytes settled = without_padding(last);
    const std::optional<std::size_t> overlap = last.empty() ? 0 : overlap_of(settled, next);
    if (overlap > next.size()) continue;
    if (overlap) {
      stream.bytes.truncate(stream.bytes.size() - (last.size() - settled.size()));
    } else {
      add_loss(stream, stream.bytes.size());
    }
    stream.bytes.append(next.subspan(overlap.value_or(0)));
    last = next;
  }
  if (buffer.is_cut) add_loss(stream, stream.bytes.size());
}

}  // namespace hwtrace::recording::perf
