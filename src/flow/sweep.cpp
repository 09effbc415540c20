#include "flow/sweep.h"

#include <boost/container/small_vector.hpp>

#include "flow/lane.h"

namespace hwtrace::flow {
namespace {

constexpr std::size_t least_width = 8;
constexpr std::size_t most_width = 32;

// A decoder's lane, and the step that it looks for. aim(), look_up() and take_step() follow each
// other; if the memo is `Vast`, each fetches ahead what the next will read.
struct Runner {
  template <bool Vast>
  void aim(const StepIndex& index) {
    const StepKey wanted = lane.key();
    input = wanted.input;
    tag = wanted.tag;
    bucket = index.bucket_of(wanted);
    if constexpr (Vast) __builtin_prefetch(&index.buckets[bucket]);
  }

  template <bool Vast>
  void look_up(const StepIndex& index) {
    candidate = index.buckets[bucket];
    if constexpr (Vast) {
      candidate ^= (candidate ^ next_candidate) & -std::size_t{next_candidate != 0};
      next_candidate = 0;
      __builtin_prefetch(&index.counts[candidate]);
    }
    __builtin_prefetch(&index.steps[candidate]);
  }

  // Returns false if the memo lacks the step.
  template <bool Vast>
  bool take_step(const StepIndex& index, const Memo& memo) {
    const auto fits = lane.test_for({input, tag, lane.from});
    // Another step in the bucket costs a round, rather than a wait for memory.
    if (Vast && !fits(index.steps[candidate])) [[unlikely]] {
      next_candidate = index.steps[candidate].chain;
      return std::exchange(has_just_aimed, false) || next_candidate != 0;
    }
    const std::size_t number = Vast ? candidate : index.find_from(candidate, fits);
    if (!Vast && number == 0) return false;
    // A copy can stay in registers.
    Lane next = lane;
    next.change_stack(index.steps[number], memo);
    next.go_on_after(index.steps[number]);
    lane.token = next.token;
    lane.outcome = next.outcome;
    lane.depth = next.depth;
    lane.from = next.from;
    lane.place = next.place;
    lane.last = number;
    ++index.counts[number];
    return true;
  }

  void aim_anew(Memo& memo) {
    memo.is_vast() ? aim<true>(memo.index()) : aim<false>(memo.index());
    candidate = next_candidate = 0;
    has_just_aimed = true;
    is_stuck = false;
  }

  // Returns false if the decoder can take no more steps for now.
  bool enter(Memo& memo) {
    if (!decoder->reach_step()) return false;
    lane = decoder->follower().enter_lane();
    aim_anew(memo);
    return true;
  }

  void leave() { decoder->follower().leave_lane(lane); }

  PtDecoder* decoder = nullptr;
  Lane lane;
  std::uint64_t input = 0;  // with `lane.from` and `tag`, the key
  std::uint64_t tag = 0;
  std::size_t bucket = 0;
  std::size_t candidate = 0;
  std::size_t next_candidate = 0;
  bool has_just_aimed = false;
  bool is_stuck = false;
};

// Until one is stuck. In a vast memo they go in groups, which leaves each fetch some time.
template <bool Vast>
HWTRACE_HOT_LOOP void take_steps_in_turn(std::span<Runner> runners, Memo& memo) {
  const StepIndex index = memo.index();
  std::array<std::span<Runner>, Vast ? 4 : 1> groups;
  for (std::size_t i = 0, first = 0; i < groups.size(); first += groups[i++].size())
    groups[i] = runners.subspan(first, (runners.size() + i) / groups.size());
  for (bool is_any_stuck = false; !is_any_stuck;) {
    for (std::size_t i = 0; i < groups.size(); ++i) {
      for (Runner& runner : groups[(i + groups.size() / 2) % groups.size()])
        runner.look_up<Vast>(index);
      for (Runner& runner : groups[i]) {
        if (runner.take_step<Vast>(index, memo)) [[likely]]
          continue;
        is_any_stuck = runner.is_stuck = true;
        __builtin_prefetch(&index.trails[runner.lane.last]);
      }
      for (Runner& runner : groups[i]) runner.aim<Vast>(index);
    }
  }
}

void step_side_by_side(std::span<PtDecoder* const> decoders, Memo& memo) {
  std::vector<Runner> runners;
  for (PtDecoder* decoder : decoders) {
    if (Runner runner{decoder}; runner.enter(memo)) runners.push_back(runner);
  }
  for (unsigned shift = 0; runners.size() > 1 && memo.is_useful() && !memo.is_untidy();) {
    if (std::exchange(shift, memo.index().shift) != memo.index().shift) {
      for (Runner& runner : runners) runner.aim_anew(memo);
    }
    memo.is_vast() ? take_steps_in_turn<true>(runners, memo)
                   : take_steps_in_turn<false>(runners, memo);
    for (std::size_t i = runners.size(); i-- > 0;) {
      if (!runners[i].is_stuck) continue;
      runners[i].leave();
      if (runners[i].enter(memo)) continue;
      runners[i] = runners.back();
      runners.pop_back();
    }
  }
  for (Runner& runner : runners) runner.leave();
}

void walk_side_by_side(std::span<PtDecoder* const> decoders, PtKnowledge& knowledge) {
  boost::container::small_vector<PtDecoder*, most_width> begun;
  boost::container::small_vector<Walker*, most_width> walkers;
  const std::uint64_t moves = knowledge.code_moves();
  for (PtDecoder* decoder : decoders) {
    Walker* const walker = decoder->reach_walk();
    if (walker == nullptr) continue;
    walkers.push_back(walker);
    begun.push_back(decoder);
  }
  // If they differ about the code, each must do its own walk.
  if (knowledge.code_moves() == moves)
    Walker::use_outcomes_in_turn({walkers.data(), walkers.size()});
  for (PtDecoder* decoder : begun) decoder->finish_walk();
}

}  // namespace

std::size_t sweep_width(const Memo& memo) {
  return waits_for_memory(memo) ? most_width : least_width;
}

void sweep(std::vector<PtDecoder*> decoders, PtKnowledge& knowledge) {
  Memo& memo = knowledge.memo();
  while (decoders.size() > 1) {
    if (memo.is_useful()) {
      if (memo.is_untidy()) memo.tidy();
      step_side_by_side(decoders, memo);
    } else {
      walk_side_by_side(decoders, knowledge);
    }
    std::erase_if(decoders, [](const PtDecoder* decoder) { return decoder->is_done(); });
  }
}

}  // namespace hwtrace::flow
