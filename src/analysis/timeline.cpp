#include "analysis/timeline.h"

#include <algorithm>

#include "analysis/code.h"

namespace hwtrace::analysis {
namespace {

constexpr std::size_t most_marks = 10'000;
constexpr std::size_t most_cuts = 1 << 20;

auto length_of(const Timeline::Slice& slice) {
  return std::pair(slice.duration, slice.instructions);
}

}  // namespace

Timeline::Timeline(const TimelineOptions& options, FunctionTable& functions, bool timed,
                   std::size_t most_slices)
    : options_(options),
      functions_(functions),
      timed_(timed),
      most_slices_(most_slices),
      absences_{&functions.label("[system call]"), &functions.label("[interrupted]"),
                &functions.label("[not traced]"), &functions.label("[recorder]"),
                &functions.label("[guest]")} {
  slices.reserve(most_slices + most_slices / 2 + 1);
}

// A thread's first stack is its own; later ones are coroutines.
[[gnu::noinline]] std::uint32_t Timeline::track_of(const Stack& stack) {
  std::uint32_t& track = entry_for(stack_tracks_, stack.id);
  if (track != 0) return track - 1;
  std::uint32_t& own = entry_for(threads_, stack.thread->id).by_lane[0];
  tracks.push_back({stack.thread->context, stack.thread->id, Lane::calls,
                    own != 0 ? std::optional(stack.id) : std::nullopt});
  track = static_cast<std::uint32_t>(tracks.size());
  if (own == 0) {
    own = track;
    thread_ids_[thread_key(*stack.thread->context)] = stack.thread->id;
    threads_[stack.thread->id].first = stack.progress.now;
  }
  return track - 1;
}

std::uint32_t Timeline::side_track(std::uint32_t thread, Lane lane) {
  std::uint32_t& track = threads_[thread].by_lane[static_cast<std::size_t>(lane)];
  if (track == 0) {
    tracks.push_back({tracks[threads_[thread].by_lane[0] - 1].context, thread, lane});
    track = static_cast<std::uint32_t>(tracks.size());
  }
  return track - 1;
}

inline bool Timeline::is_wanted(Nanoseconds duration, std::uint64_t instructions,
                                std::size_t depth) {
  if (duration < options_.min_duration || depth > options_.depth.value_or(depth)) {
    ++filtered;
    return false;
  }
  if (!bar_ || std::pair(duration, instructions) > *bar_) return true;
  ++dropped;
  return false;
}

void Timeline::add(const Slice& slice) {
  slices.push_back(slice);
  if (slices.size() > most_slices_ + most_slices_ / 2) keep_longest(most_slices_);
}

[[gnu::noinline]] void Timeline::keep_longest(std::size_t count) {
  if (slices.size() <= count) return;
  LargeVector<std::pair<Nanoseconds, std::uint64_t>> lengths(slices.size());
  std::ranges::transform(slices, lengths.begin(), length_of);
  std::ranges::nth_element(lengths, lengths.begin() + count, std::greater<>());
  bar_ = lengths[count];
  longest_dropped = bar_->first;
  dropped += std::erase_if(slices, [&](const Slice& slice) { return length_of(slice) <= *bar_; });
}

void Timeline::on_forest(Stack& stack, const Forest& forest) {
  const std::span calls = forest.calls;
  const std::size_t depth = stack.calls.size() - calls[0].depth;
  wanted_.clear();
  for (const WholeCall& call : calls) {
    prefetch_later_call(&call);
    if (is_wanted(timed_ ? call.duration : call.instructions, call.instructions,
                  depth + call.depth))
      wanted_.push_back(call);
  }
  if (!wanted_.empty()) stack.replay(forest, wanted_);
}

void Timeline::on_enter(const Stack& stack, Call& /*call*/) {
  if (stack.calls.size() == 1) track_of(stack);
}

void Timeline::on_leave(const Stack& stack, const Call& call, Ending /*ending*/) {
  const std::uint64_t instructions = stack.progress.instructions - call.start.instructions;
  const Nanoseconds duration = timed_ ? stack.progress.elapsed - call.start.elapsed : instructions;
  const auto depth = static_cast<std::uint32_t>(stack.calls.size() - 1);
  if (!is_wanted(duration, instructions, depth)) return;
  add({time_of(call.start), time_of(stack.progress), duration, instructions, call.function,
       call.caller, track_of(stack), depth, call.flags});
}

void Timeline::on_absence(const Stack& stack, Absence kind, Nanoseconds from, Nanoseconds to) {
  if (!timed_ || (from == to && kind != Absence::guest)) return;
  const Function* label = absences_[static_cast<std::size_t>(kind)];
  const std::uint32_t track = track_of(stack);
  if (kind == Absence::guest) {
    // Each VM exit matters however short the run before it, so runs get up to half of the room.
    const bool is_spared = to - from >= options_.min_duration && ++guest_runs_ <= most_slices_ / 2;
    const Nanoseconds rank = is_spared ? end_of_time - guest_runs_ : to - from;
    if (is_wanted(rank, 0, 0))
      add({from, to, rank, 0, label, nullptr, side_track(stack.thread->id, Lane::guest)});
    return;
  }
  if (kind != Absence::recorder) {
    // It may hold a wait for the recorder, which its caller's duration does not.
    const Nanoseconds duration =
        std::min(to - from, stack.progress.elapsed - stack.calls.back().start.elapsed);
    const auto depth = static_cast<std::uint32_t>(stack.calls.size());
    if (is_wanted(duration, 0, depth)) add({from, to, duration, 0, label, nullptr, track, depth});
    return;
  }
  // With a second thread, a cut would shorten what that one did meanwhile.
  if (thread_ids_.size() == 1 && !options_.keep_waits && cuts_.size() < most_cuts &&
      (cuts_.empty() || cuts_.back().end <= from)) {
    cuts_.push_back({to, time_cut_out() + (to - from)});
  } else if (is_wanted(to - from, 0, 0)) {
    add({from, to, to - from, 0, label, nullptr, side_track(stack.thread->id, Lane::recorder)});
  }
}

void Timeline::on_gap(const Stack& stack, const Event& gap) {
  if (stack.calls.empty() || gap.reason == GapReason::none || marks.size() >= most_marks) return;
  marks.push_back(
      {time_of(stack.progress), track_of(stack), "gap: " + std::string(name_of(gap.reason))});
}

void Timeline::on_thread_end(const Stack& stack) {
  ThreadTracks& thread = entry_for(threads_, stack.thread->id);
  if (thread.by_lane[0] == 0) return;
  tracks[thread.by_lane[0] - 1].context = stack.thread->context;
  thread.last = stack.progress.now;
}

void Timeline::keep_sites(SiteKeeper& keeper) {
  for (Slice& slice : slices) keeper.keep(slice.caller);
}

void Timeline::add_off_cpu(const flow::Context& thread, Nanoseconds from, Nanoseconds to,
                           bool preempted) {
  const auto id = thread_ids_.find(thread_key(thread));
  if (id == thread_ids_.end() || to < threads_[id->second].first ||
      from > threads_[id->second].last || !is_wanted(to - from, 0, 0))
    return;
  add({from, to, to - from, 0, &functions_.label(preempted ? "[preempted]" : "[blocked]"), nullptr,
       side_track(id->second, Lane::scheduler)});
}

void Timeline::add_mark(const flow::Context& thread, Nanoseconds time, std::string text) {
  if (tracks.empty()) return;
  const auto id = thread_ids_.find(thread_key(thread));
  const ThreadTracks& own = threads_[id != thread_ids_.end() ? id->second : tracks[0].thread];
  if (timed_ && time >= own.first) marks.push_back({time, own.by_lane[0] - 1, std::move(text)});
}

Nanoseconds Timeline::shown_time(Nanoseconds time) const {
  const auto next = std::ranges::upper_bound(cuts_, time, {}, &Cut::end);
  if (next == cuts_.end()) return time;
  const Nanoseconds before = next == cuts_.begin() ? 0 : next[-1].total;
  return std::min(time + (next->total - before), next->end) + (time_cut_out() - next->total);
}

}  // namespace hwtrace::analysis
