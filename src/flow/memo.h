#pragma once

#include <array>
#include <vector>

#include "flow/step_key.h"
#include "flow/walker.h"

namespace hwtrace::flow {

// A walk, kept so that it need not be walked again. It fills one cache line.
struct alignas(64) Step {
  static constexpr int inline_calls = 2;

  StepKey key;

  Address next = no_address;
  std::array<Address, inline_calls> calls = {};  // if there are more, [0] says where they are
  std::uint32_t first_hop = 0;

  std::uint32_t follower = 0;  // the step that came next last time, in a row of wide runs
  std::uint16_t hop_count = 0;

  // `depth_change` if that and `calls` are all that there is to the step; else out of any range.
  std::int8_t simple_depth_change = 0;
  std::int8_t depth_change = 0;
  std::uint8_t outcomes_used = 0;
  bool closed = false;          // its key holds all up to an IP packet, and that packet
  std::uint8_t next_width = 0;  // how many outcomes to look up next
  Need need = Need::nothing;
};
static_assert(sizeof(Step) == 64);

// Finds steps. It is a few values that a hot loop can keep in registers.
struct StepIndex {
  std::size_t bucket_of(const StepKey& key) const {
    return ((key.from << 20) + (key.tag + key.input)) * 0xd6e8feb86659fd93 >> shift;
  }

  // The step's number; 0 if there is none.
  std::size_t find(const StepKey& key) const {
    std::size_t number = buckets[bucket_of(key)];
    while (__builtin_expect(steps[number].key != key, 0) && number != 0) number = chains[number];
    return number;
  }

  Step* steps;  // [0] matches no key
  const std::uint32_t* buckets;
  const std::uint32_t* chains;  // for each step, the next in its bucket
  std::uint32_t* counts;        // for each step, the executions not yet added to its hops
  unsigned shift;
};

// The steps that a Decoder has seen, and how often each hop ran.
class Memo {
 public:
  // Enough more than a list holds that it can be copied in blocks of this size.
  static constexpr std::size_t hop_copy_block = 8;
  static constexpr std::size_t max_step_hops = 1024;

  // With a budget of 0 it keeps no step. When the budget is used up it starts again.
  explicit Memo(std::size_t budget_bytes);

  StepIndex index() {
    return {steps_.data(), buckets_.data(), chains_.data(), step_counts_.data(), shift_};
  }
  // Null if the walk cannot be kept. A step `for_counting` lists each hop once, the last one last.
  // It makes the index and hop lists from before invalid.
  Step* add(const StepKey& key, const Walk& walk, bool for_counting);
  bool keeps_steps() const { return max_steps_ != 0; }

  std::span<PtHop* const> hops_of(const Step& step) const {
    return {&hops_[step.first_hop], step.hop_count};
  }
  std::span<const Address> calls_of(const Step& step) const;

  void count(PtHop& hop, std::uint64_t executions) {
    if (hop.executions == 0) counted_hops_.push_back(&hop);
    hop.executions += executions;
  }
  // Call it for all trace that is counted, so that the 32-bit counts of steps do not wrap.
  void note_counted_bytes(std::size_t bytes);
  // Gives all counts, and resets them.
  void flush(CountSink& sink);

 private:
  void link(std::uint32_t step);
  void keep_hops(std::span<PtHop* const> hops, bool once_each);
  void grow_index();
  void add_to_hops(const Step& step, std::uint64_t executions);
  void move_counts_to_hops();
  void clear();

  std::size_t max_steps_;
  std::size_t max_hops_;
  std::vector<Step> steps_;
  std::vector<std::uint32_t> buckets_;
  unsigned shift_ = 0;
  std::vector<std::uint32_t> chains_;
  std::vector<PtHop*> hops_;
  std::vector<std::uint16_t> repeats_;  // of each of `hops_` in its step
  std::vector<Address> long_calls_;
  std::vector<std::uint32_t> step_counts_;
  std::vector<PtHop*> counted_hops_;
  std::vector<HopCount> counts_;
  std::size_t counted_bytes_ = 0;
};

}  // namespace hwtrace::flow
