#include "flow/sweep.h"

#include "flow/lane.h"

namespace hwtrace::flow {
namespace {

// A decoder's lane, and the step that it looks for. Its bucket is fetched a round ahead, and the
// step half a round.
struct Runner {
  // The key is the one that Follower::take_step() would make, but nothing here branches. Closed by
  // the end of a batch it is that of a run; by any other packet but an IP, that of no step.
  void aim(const Lane& from, const StepIndex& index) {
    const std::int64_t spare = static_cast<std::int64_t>(from.due()) - (StepKey::swept + 1);
    const std::int64_t closes = spare >> 63;
    const StepKey wanted = StepKey::closed(
        from.from, from.place, from.outcomes(StepKey::swept + ((spare + 1) & closes)),
        static_cast<unsigned>(from.token->kind) & closes, from.token->value & closes);
    // Field by field: a copy of the whole would have to wait until the stores into it have
    // finished.
    key.from = wanted.from;
    key.input = wanted.input;
    key.tag = wanted.tag;
    bucket = &index.buckets[index.bucket_of(wanted)];
    __builtin_prefetch(bucket);
  }

  bool take_step(const StepIndex& index, const Memo& memo) {
    __builtin_prefetch(&index.steps[*opposite->bucket]);
    const std::size_t number = index.find(key, *bucket);
    if (number == 0) return false;
    const Step& step = index.steps[number];
    // A copy can stay in registers, and `from` and `place` need no store besides the key.
    Lane next = lane;
    next.change_stack(step, memo);
    next.go_on_after(step);
    lane.token = next.token;
    lane.outcome = next.outcome;
    lane.depth = next.depth;
    lane.last = number;
    aim(next, index);
    ++index.counts[number];
    return true;
  }

  // Returns false if the decoder has reached its end.
  bool enter(Memo& memo) {
    if (!decoder->reach_step()) return false;
    lane = decoder->follower().enter_lane();
    aim(lane, memo.index());
    return true;
  }

  void leave() {
    lane.from = key.from;
    decoder->follower().leave_lane(lane);
  }

  PtDecoder* decoder = nullptr;
  Lane lane;
  StepKey key;

  const std::uint32_t* bucket = nullptr;
  const Runner* opposite = nullptr;
};

// Returns the first whose next step the memo lacks.
HWTRACE_HOT_LOOP Runner* take_steps_in_turn(std::span<Runner> runners, Memo& memo) {
  const StepIndex index = memo.index();
  for (std::size_t i = 0, half = runners.size() / 2; i < runners.size(); ++i) {
    runners[i].bucket = &index.buckets[index.bucket_of(runners[i].key)];
    runners[i].opposite = &runners[i < half ? i + runners.size() - half : i - half];
  }
  for (;;) {
    for (Runner& runner : runners) {
      if (!runner.take_step(index, memo)) [[unlikely]]
        return &runner;
    }
  }
}

}  // namespace

void sweep(std::span<PtDecoder* const> decoders, Memo& memo) {
  std::vector<PtDecoder*> busy(decoders.begin(), decoders.end());
  while (busy.size() > 1) {
    if (memo.is_full()) memo.clear();
    std::vector<Runner> runners;
    for (PtDecoder* decoder : busy) {
      if (Runner runner{decoder}; runner.enter(memo)) runners.push_back(runner);
    }
    while (runners.size() > 1 && !memo.is_full()) {
      Runner* stuck = take_steps_in_turn(runners, memo);
      stuck->leave();
      if (stuck->enter(memo)) continue;
      *stuck = runners.back();
      runners.pop_back();
    }
    busy.clear();
    for (Runner& runner : runners) {
      runner.leave();
      busy.push_back(runner.decoder);
    }
  }
}

}  // namespace hwtrace::flow
