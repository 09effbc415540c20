#include "flow/pt_counter.h"

#include <algorithm>
#include <list>
#include <set>

#include "flow/sink_adapters.h"
#include "flow/sweep.h"

namespace hwtrace::flow {
namespace {

constexpr std::uint64_t sample_bytes = 16 << 10;
constexpr std::uint64_t least_sweep_bytes = 128 << 10;
constexpr std::uint64_t most_sweep_bytes = 2 << 20;
// With fewer steps that wait for each other, as in a tight loop or in an interpreter with short
// handlers, a decoder is faster alone.
constexpr std::uint64_t most_bytes_per_serial_step = 16;

}  // namespace

// A counting decoder, and its own sink, which knows the context of its gaps.
class PtCounter::Share {
 public:
  Share(PtCounter& owner, const recording::Stream& stream, const StreamPart& part, CountSink& sink)
      : decoder({owner.scene_, stream, part, owner.selection_, 0, owner.resume_, false, true},
                owner.knowledge_, gaps_) {
    gaps_.set_output(sink);
  }

  void finish() {
    decoder.advance(end_of_time);
    decoder.runs_on();
  }

 private:
  CountingSink gaps_;

 public:
  PtDecoder decoder;
};

void PtCounter::count(const recording::Stream& stream, const StreamPart& part, CountSink& sink) {
  const std::uint64_t size = std::min(part.end, stream.bytes.size());
  StreamPart next = part;
  // The contexts of an emulated machine do not tell ahead when their code changes.
  const bool may_sweep = !scene_.is_emulated();
  for (; may_sweep && next.begin + sample_bytes + least_sweep_bytes < size; next.begin = next.end) {
    next.end = next.begin + sample_bytes;
    const bool sweeps = count_alone(stream, next, sink);
    next.begin = next.end;
    next.end = next.begin + most_sweep_bytes < size ? next.begin + most_sweep_bytes : part.end;
    if (sweeps) {
      count_in_shares(stream, next, sink);
    } else {
      count_alone(stream, next, sink);
    }
    if (next.end == part.end) return;
  }
  count_alone(stream, {part.stream, next.begin, part.end}, sink);
}

bool PtCounter::count_alone(const recording::Stream& stream, const StreamPart& part,
                            CountSink& sink) {
  Share share(*this, stream, part, sink);
  const std::uint64_t begin = share.decoder.offset();
  share.finish();
  return share.decoder.follower().serial_steps() * most_bytes_per_serial_step >=
         share.decoder.offset() - begin;
}

// Decoders on both sides of a change would make the code that they share go back and forth.
void PtCounter::count_in_shares(const recording::Stream& stream, const StreamPart& part,
                                CountSink& sink) {
  const std::uint64_t size = std::min(part.end, stream.bytes.size()) - part.begin;
  const auto slice = [&](std::size_t index, std::size_t count) {
    return StreamPart{part.stream, part.begin + size * index / count,
                      index + 1 == count ? part.end : part.begin + size * (index + 1) / count};
  };
  if (size < least_sweep_bytes) {
    count_alone(stream, part, sink);
  } else if (code_changes_in(stream, part)) {
    count_in_shares(stream, slice(0, 2), sink);
    count_in_shares(stream, slice(1, 2), sink);
  } else {
    std::list<Share> shares;
    std::array<PtDecoder*, sweep_width> decoders{};
    for (std::size_t i = 0; i < sweep_width; ++i)
      decoders[i] = &shares.emplace_back(*this, stream, slice(i, sweep_width), sink).decoder;
    sweep(decoders, knowledge_.memo());
    for (Share& share : shares) share.finish();
  }
}

bool PtCounter::code_changes_in(const recording::Stream& stream, const StreamPart& part) {
  if (!stream.timed) return false;

  const auto [entry, is_new] = change_times_.try_emplace(part.stream);
  std::vector<Nanoseconds>& times = entry->second;
  if (is_new) {
    std::set<const image::AddressSpace*> spaces;
    for (const Context* context : scene_.contexts_of(part.stream))
      spaces.insert({context->user, context->kernel});
    for (const image::AddressSpace* space : spaces) {
      for (const image::CodeChange& change : space->changes()) times.push_back(change.time);
    }
    std::ranges::sort(times);
  }
  if (times.empty()) return false;
  const TimeIndex index(scene_, part.stream, stream);
  const auto first = index.point_from(part.begin);
  const auto last = index.point_from(part.end);
  const auto change = std::ranges::upper_bound(times, first ? first->time : 0);
  return change != times.end() && (!last || *change <= last->time);
}

}  // namespace hwtrace::flow
