#include "flow/sweep.h"

#include "flow/lane.h"

namespace hwtrace::flow {
namespace {

// A lane, and the step that it looks for.
struct AimedLane : Lane {
  // The key that a Follower would make, had it no wide runs, but with no branch.
  void aim(const StepIndex& index) {
    const std::int64_t spare = static_cast<std::int64_t>(due()) - StepKey::few;
    const std::int64_t closes = (spare - 1) >> 63;
    const std::size_t count = StepKey::few + (spare & closes);
    key = StepKey::closed(from, place, outcomes(count), static_cast<unsigned>(token->kind) & closes,
                          token->value & closes);
    bucket = &index.buckets[index.bucket_of(key)];
    __builtin_prefetch(bucket);
  }

  void fetch(const StepIndex& index) const {
    __builtin_prefetch(&index.steps[*bucket]);
    __builtin_prefetch(&index.counts[*bucket]);
  }

  StepKey key;
  const std::uint32_t* bucket = nullptr;
  const AimedLane* opposite = nullptr;  // half a round away
  PtDecoder* decoder = nullptr;
};

// Returns the first lane whose next step the memo lacks.
HWTRACE_HOT_LOOP AimedLane* take_steps_in_turn(std::span<AimedLane> lanes, Memo& memo) {
  const StepIndex index = memo.index();
  for (std::size_t i = 0; i < lanes.size(); ++i) {
    lanes[i].aim(index);
    lanes[i].opposite = &lanes[(i + lanes.size() / 2) % lanes.size()];
  }
  for (;;) {
    for (AimedLane& lane : lanes) {
      const std::size_t number = index.find(lane.key, *lane.bucket);
      if (number == 0) return &lane;
      const Step& step = index.steps[number];
      lane.change_stack(step, memo);
      ++index.counts[number];
      lane.last = number;
      lane.go_on_after(step);
      lane.aim(index);
      lane.opposite->fetch(index);
    }
  }
}

// Returns false if the lane's decoder has reached its end.
bool enter(AimedLane& lane) {
  if (!lane.decoder->reach_step()) return false;
  static_cast<Lane&>(lane) = lane.decoder->follower().enter_lane();
  return true;
}

void leave(const AimedLane& lane) { lane.decoder->follower().leave_lane(lane); }

}  // namespace

void sweep(std::span<PtDecoder* const> decoders, Memo& memo) {
  std::vector<PtDecoder*> busy(decoders.begin(), decoders.end());
  while (busy.size() > 1) {
    if (memo.is_full()) memo.clear();
    std::vector<AimedLane> lanes;
    for (PtDecoder* decoder : busy) {
      if (AimedLane lane{.decoder = decoder}; enter(lane)) lanes.push_back(lane);
    }
    while (lanes.size() > 1 && !memo.is_full()) {
      AimedLane* lane = take_steps_in_turn(lanes, memo);
      leave(*lane);
      if (enter(*lane)) continue;
      *lane = lanes.back();
      lanes.pop_back();
    }
    busy.clear();
    for (const AimedLane& lane : lanes) {
      leave(lane);
      busy.push_back(lane.decoder);
    }
  }
}

}  // namespace hwtrace::flow
