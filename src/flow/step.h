#pragma once

#include <array>
#include <utility>

#include "flow/step_key.h"
#include "flow/walker.h"

namespace hwtrace::flow {

// A walk, kept so that it need not be walked again. It fills one cache line.
struct alignas(64) Step {
  static constexpr std::size_t most_guards = 2;

  // `last_calls` is what ReturnStack::last_two() gives.
  bool fits(const StepKey& wanted, std::uint64_t last_calls) const {
    static constexpr std::array<std::uint64_t, most_guards + 1> guarded = {0, low_bits(32), ~0ULL};
    return key == wanted &&
           __builtin_expect(((guards ^ last_calls) & guarded[guard_count]) == 0, 1);
  }

  StepKey key;
  // It returns from `guard_count` calls that it did not make, and holds only if they are these.
  std::uint64_t guards = 0;
  // The calls that it leaves open. If they do not fit: where the Memo has them, and their number.
  std::array<NodeId, 4> calls = {};
  Address next = no_address;  // before a return, what StepKey::return_from() gives with no call
  std::uint32_t chain = 0;    // the next step in its bucket

  // With the return that it stops at. Out of any range if its calls do not fit.
  std::int8_t depth_change = 0;
  std::uint8_t guard_count = 0;
  std::uint8_t outcomes_used = 0;
  Need need : 2 = Need::nothing;
  bool goes_straight : 1 = false;  // it waits for nothing, and the next step has the same code
  bool widens : 1 = false;         // the next run should have as many outcomes as a key can
  std::uint8_t packets_used : 1 = 0;
  std::int8_t return_mask : 3 = 0;  // all ones if it stops at a return
};
static_assert(sizeof(Step) == 64);

// What a Step has no room for.
struct StepTrail {
  HopId last_hop = no_hop;     // if something can yet cut in after it
  NodeId next_node = no_node;  // if known
  std::uint32_t follower = 0;  // the step that came next last time
  std::uint32_t first_item = 0;
  std::uint16_t item_count = 0;
  bool is_cut = false;  // tracing stops after it
};

// Finds steps. It is a few values that a hot loop can keep in registers.
struct StepIndex {
  std::size_t bucket_of(const StepKey& key) const {
    return (std::rotl(key.from, 20) + key.tag + key.input) * multiplier >> shift;
  }

  // The number of the first step that `fits`, from `number` on in its chain; 0 if there is none.
  template <typename Fits>
  std::size_t find_from(std::size_t number, Fits fits) const {
    while (__builtin_expect(!fits(steps[number]), 0)) {
      number = steps[number].chain;
      if (number == 0) return 0;
    }
    if (number == 0) std::unreachable();
    return number;
  }
  template <typename Fits>
  std::size_t find(const StepKey& key, Fits fits) const {
    return find_from(buckets[bucket_of(key)], fits);
  }

  Step* steps;  // [0] matches no key
  StepTrail* trails;
  const std::uint32_t* buckets;
  std::uint32_t* counts;  // for each step, the executions not yet added to its hops
  unsigned shift;
  std::uint64_t multiplier;
};

}  // namespace hwtrace::flow
