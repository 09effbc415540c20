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
// handlers, a decoder is fast as it is. With more, a sweep is faster.
constexpr std::uint64_t most_waits_of_sample = sample_bytes / 16;

// A part can reach past the end of its stream, to take in a loss there.
std::uint64_t size_of(const recording::Stream& stream, const StreamPart& part) {
  return std::clamp(stream.bytes.size(), part.begin, part.end) - part.begin;
}

StreamPart slice_of(const recording::Stream& stream, const StreamPart& part, std::size_t index,
                    std::size_t count) {
  const auto bound = [&](std::size_t at) {
    return at == count ? part.end : part.begin + size_of(stream, part) * at / count;
  };
  return {part.stream, bound(index), bound(index + 1)};
}

}  // namespace

// A counting decoder, and its own sink, which knows the context of its gaps.
class PtCounter::Share {
 public:
  Share(PtCounter& owner, const recording::Stream& stream, const StreamPart& part, CountSink& sink)
      : decoder_({owner.scene_, stream, part, owner.selection_, 0, owner.resume_, false, true,
                  owner.phrasing_},
                 owner.knowledge_, gaps_) {
    gaps_.set_output(sink);
  }

  PtDecoder& decoder() { return decoder_; }

  void finish() {
    decoder_.advance(end_of_time);
    decoder_.runs_on();
  }

 private:
  CountingSink gaps_;
  PtDecoder decoder_;
};

void PtCounter::count(const recording::Stream& stream, const StreamPart& part, CountSink& sink) {
  // The contexts of an emulated machine do not tell ahead when their code changes.
  if (scene_.is_emulated()) return Share(*this, stream, part, sink).finish();
  for (StreamPart rest = part;;) {
    if (!waits_for_memory(knowledge_.memo()))
      rest.begin = count_until_sweep_pays(stream, rest, sink);
    if (rest.begin == rest.end) return;
    const std::uint64_t end = size_of(stream, rest) > most_sweep_bytes + least_sweep_bytes
                                  ? rest.begin + most_sweep_bytes
                                  : rest.end;
    count_between_changes(stream, {part.stream, std::exchange(rest.begin, end), end}, sink);
    if (rest.begin == rest.end) return;
  }
}

std::uint64_t PtCounter::count_until_sweep_pays(const recording::Stream& stream,
                                                const StreamPart& part, CountSink& sink) {
  Share share(*this, stream, part, sink);
  PtDecoder& decoder = share.decoder();
  std::uint64_t end = part.end;
  while (!decoder.is_done() &&
         decoder.offset() + sample_bytes + least_sweep_bytes < part.begin + size_of(stream, part)) {
    const std::uint64_t before = decoder.follower().waits();
    decoder.advance_to_offset(decoder.offset() + sample_bytes);
    if (decoder.follower().waits() - before > most_waits_of_sample && !decoder.is_done()) {
      end = decoder.end_part_soon();
      break;
    }
  }
  share.finish();
  return end;
}

// Decoders on both sides of a change would make the code that they share go back and forth.
void PtCounter::count_between_changes(const recording::Stream& stream, const StreamPart& part,
                                      CountSink& sink) {
  if (size_of(stream, part) < least_sweep_bytes) {
    Share(*this, stream, part, sink).finish();
  } else if (code_changes_in(stream, part)) {
    count_between_changes(stream, slice_of(stream, part, 0, 2), sink);
    count_between_changes(stream, slice_of(stream, part, 1, 2), sink);
  } else {
    count_side_by_side(stream, part, sweep_width(knowledge_.memo()), sink);
  }
}

void PtCounter::count_side_by_side(const recording::Stream& stream, const StreamPart& part,
                                   std::size_t width, CountSink& sink) {
  std::list<Share> shares;
  std::vector<PtDecoder*> decoders(width);
  for (std::size_t i = 0; i < width; ++i)
    decoders[i] =
        &shares.emplace_back(*this, stream, slice_of(stream, part, i, width), sink).decoder();
  sweep(std::move(decoders), knowledge_);
  for (Share& share : shares) share.finish();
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
