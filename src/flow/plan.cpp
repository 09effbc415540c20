#include "flow/plan.h"

#include <algorithm>
#include <map>

#include "base/fail.h"
#include "flow/selection.h"
#include "flow/time_index.h"
#include "pt/sync.h"

namespace hwtrace::flow {
namespace {

// Places whose time is read to learn how fast the streams grew.
constexpr std::uint64_t survey_points = 64;
// A merged piece seeks in every stream and replays up to two PSB periods of each.
constexpr std::uint64_t merged_bytes_per_stream = 128 << 10;

}  // namespace

Plan::Plan(const Scene& scene, const Selection& selection, Order order, std::uint64_t piece_bytes)
    : from_(selection.from),
      to_(selection.to),
      piece_bytes_(std::max<std::uint64_t>(piece_bytes, 1)) {
  if (selection.shard < 1 || selection.shard > selection.shard_count) {
    fail_usage("there is no shard {}/{}; number them from 1 to their count", selection.shard,
               selection.shard_count);
  }
  select_tracks(scene, selection);
  begin_ = total_ * (selection.shard - 1) / selection.shard_count;
  end_ = total_ * selection.shard / selection.shard_count;
  const auto& streams = scene.recording().streams;
  merges_ = order == Order::by_time && tracks_.size() > 1 &&
            std::ranges::any_of(
                tracks_, [&](const Track& track) { return streams[track.part.stream].timed; });
  if (merges_) piece_bytes_ = std::max(piece_bytes_, merged_bytes_per_stream * tracks_.size());
  // A byte of CoreSight costs much more than one of Intel PT, so its streams go apart.
  if (!merges_ && !std::ranges::all_of(tracks_, &Track::divisible)) {
    piece_bytes_ = std::min(piece_bytes_, total_ / tracks_.size());
  }
  piece_bytes_ = std::min(piece_bytes_, total_ + 1);
  const bool whole = size() == 1 && selection.shard_count == 1;
  if (merges_ && !whole) survey(scene);
  if (merges_ && milestones_.empty()) piece_bytes_ = total_;
}

void Plan::select_tracks(const Scene& scene, const Selection& selection) {
  const auto& streams = scene.recording().streams;
  for (std::size_t index = 0; index < streams.size(); ++index) {
    const recording::Stream& stream = streams[index];
    const auto contexts = scene.contexts_of(index);
    if (!contexts.empty() && std::ranges::none_of(contexts, [&](const Context* context) {
          return selects(selection, *context);
        })) {
      continue;
    }
    // A stream of no bytes can still have a loss to report.
    const std::uint64_t size = stream.bytes.size() + (stream.losses.empty() ? 0 : 1);
    Track track{
        {index, 0, size}, total_, stream.protocol == recording::Protocol::intel_pt, &stream.bytes};
    if (track.divisible && stream.timed) {
      const TimeIndex times(scene, index, stream);
      if (from_ != 0) track.part.begin = times.last_before(from_);
      if (to_ != end_of_time)
        track.part.end = std::min(size, times.last_before(to_, track.part.begin) + 1);
    }
    total_ += track.part.end - track.part.begin;
    if (size != 0) tracks_.push_back(track);
  }
}

void Plan::survey(const Scene& scene) {
  const auto& streams = scene.recording().streams;
  if (!std::ranges::all_of(tracks_, [&](const Track& track) {
        return track.divisible && streams[track.part.stream].timed;
      })) {
    return;
  }
  std::map<Nanoseconds, double> rate_changes;  // in bytes per nanosecond
  for (Track& track : tracks_) {
    const TimeIndex times(scene, track.part.stream, streams[track.part.stream]);
    std::optional<TimeIndex::Point> last = times.point_from(track.part.begin);
    if (!last) continue;
    track.first_time = last->time;
    track.end_time = times.end_time();
    const auto add_stretch = [&](const std::optional<TimeIndex::Point>& point) {
      if (!point || point->time <= last->time || point->time == end_of_time) return;
      const double rate = static_cast<double>(point->offset - last->offset) /
                          static_cast<double>(point->time - last->time);
      rate_changes[last->time] += rate;
      rate_changes[point->time] -= rate;
      last = point;
    };
    const std::uint64_t stride =
        std::max(total_ / survey_points, piece_bytes_ / tracks_.size()) + 1;
    for (std::uint64_t at = track.part.begin + stride; at < track.part.end; at += stride) {
      add_stretch(times.point_from(at));
    }
    const bool to_its_end = track.part.end >= streams[track.part.stream].bytes.size();
    add_stretch(to_its_end ? TimeIndex::Point{track.part.end, track.end_time}
                           : times.point_from(track.part.end));
  }
  double rate = 0;
  for (const auto& [time, change] : rate_changes) {
    const Milestone last = milestones_.empty() ? Milestone{time, 0} : milestones_.back();
    milestones_.push_back(
        {time, last.position + std::max(rate, 0.0) * static_cast<double>(time - last.time)});
    rate += change;
  }
}

Nanoseconds Plan::time_at(std::uint64_t position) const {
  if (position == 0) return from_;
  if (position >= total_ || milestones_.empty()) return to_;
  const double wanted =
      milestones_.back().position * static_cast<double>(position) / static_cast<double>(total_);
  const auto after = std::ranges::upper_bound(milestones_, wanted, {}, &Milestone::position);
  if (after == milestones_.end()) return to_;
  const Milestone& before = after[-1];
  const double share = (wanted - before.position) / (after->position - before.position);
  const auto into =
      static_cast<Nanoseconds>(share * static_cast<double>(after->time - before.time));
  return std::clamp(std::min(before.time + into, after->time), from_, std::max(from_, to_));
}

Piece Plan::operator[](std::size_t index) const {
  const std::uint64_t begin = begin_ + index * piece_bytes_;
  const std::uint64_t end = std::min(end_, begin + piece_bytes_);
  Piece piece{.from = from_, .to = to_, .merged = merges_, .trace_bytes = end - begin};
  if (merges_) {
    piece.from = time_at(begin);
    piece.to = time_at(end);
    for (const Track& track : tracks_) {
      // What comes before a stream's first time stamp has time 0.
      const bool overlaps =
          (track.first_time < piece.to || piece.from == 0) && track.end_time > piece.from;
      if (overlaps && piece.from < piece.to) piece.parts.push_back(track.part);
    }
    return piece;
  }
  auto track = std::ranges::upper_bound(tracks_, begin, {}, &Track::position) - 1;
  for (; track != tracks_.end() && track->position < end; ++track) {
    StreamPart part = track->part;
    if (track->divisible) {
      part.end = std::min(part.end, part.begin + (end - track->position));
      part.begin += begin - std::min(begin, track->position);
      // Else each part of a long stretch without a PSB would search all the rest of it.
      if (part.begin != 0 && !pt::has_psb_between(*track->bytes, part.begin, part.end)) continue;
    } else if (track->position < begin) {
      continue;
    }
    piece.parts.push_back(part);
  }
  return piece;
}

}  // namespace hwtrace::flow
