#pragma once

#include "analysis/stack_tracker.h"
#include "hwtrace/answers.h"

namespace hwtrace::analysis {

// Keeps the longest slices of all, however many there are.
class Timeline final : public StackListener {
 public:
  enum class Lane : std::uint8_t { calls, recorder, scheduler, guest };

  // Without times, instructions stand for nanoseconds.
  struct Slice {
    Nanoseconds start = 0;
    Nanoseconds end = 0;
    Nanoseconds duration = 0;  // without waits for the recorder; the shortest go first
    std::uint64_t instructions = 0;
    const Function* function = nullptr;
    const Site* caller = nullptr;
    std::uint32_t track = 0;
    std::uint32_t depth : 24 = 0;
    std::uint32_t flags : 8 = 0;
  };
  struct Track {
    const flow::Context* context = nullptr;
    std::uint32_t thread = 0;
    Lane lane = Lane::calls;
    std::optional<std::uint32_t> coroutine;  // its Stack::id
  };
  struct Mark {
    Nanoseconds time = 0;
    std::uint32_t track = 0;
    std::string text;
  };

  Timeline(const TimelineOptions& options, FunctionTable& functions, bool timed,
           std::size_t most_slices);

  void on_forest(Stack& stack, const Forest& forest) override;
  void on_enter(const Stack& stack, Call& call) override;
  void on_leave(const Stack& stack, const Call& call, Ending ending) override;
  void on_absence(const Stack& stack, Absence kind, Nanoseconds from, Nanoseconds to) override;
  void on_gap(const Stack& stack, const Event& gap) override;
  void on_thread_end(const Stack& stack) override;
  void keep_sites(SiteKeeper& keeper) override;

  // For what the sideband tells of a thread that ran. Other threads are ignored.
  void add_off_cpu(const flow::Context& thread, Nanoseconds from, Nanoseconds to, bool preempted);
  void add_mark(const flow::Context& thread, Nanoseconds time, std::string text);

  // Drops the shortest until at most `count` are left. A callee never outlasts its caller.
  void keep_longest(std::size_t count);
  // Where a time lies once the recorder's waits are cut out. Times after the last cut stay.
  Nanoseconds shown_time(Nanoseconds time) const;
  Nanoseconds time_cut_out() const { return cuts_.empty() ? 0 : cuts_.back().total; }

  LargeVector<Slice> slices;  // a track's in the order in which they ended
  std::vector<Track> tracks;
  std::vector<Mark> marks;
  std::uint64_t filtered = 0;  // by the user's options
  std::uint64_t dropped = 0;   // to fit
  Nanoseconds longest_dropped = 0;

 private:
  struct Cut {
    Nanoseconds end = 0;
    Nanoseconds total = 0;  // of this and all before it
  };
  struct ThreadTracks {
    std::array<std::uint32_t, 4> by_lane = {};  // 1 + the track's index
    Nanoseconds first = end_of_time;
    Nanoseconds last = 0;
  };

  std::uint32_t track_of(const Stack& stack);
  std::uint32_t side_track(std::uint32_t thread, Lane lane);
  Nanoseconds time_of(const Progress& progress) const {
    return timed_ ? progress.now : progress.instructions;
  }
  bool is_wanted(Nanoseconds duration, std::uint64_t instructions, std::size_t depth);
  void add(const Slice& slice);

  const TimelineOptions& options_;
  FunctionTable& functions_;
  bool timed_;
  std::size_t most_slices_;
  std::array<const Function*, 5> absences_;
  std::optional<std::pair<Nanoseconds, std::uint64_t>> bar_;  // what a slice must be longer than
  std::vector<std::uint32_t> stack_tracks_;                   // by Stack::id: 1 + the track's index
  std::vector<ThreadTracks> threads_;                         // by Thread::id
  std::map<ThreadKey, std::uint32_t> thread_ids_;
  std::vector<WholeCall> wanted_;  // of the forest at hand
  std::vector<Cut> cuts_;
  std::size_t guest_runs_ = 0;
};

}  // namespace hwtrace::analysis
