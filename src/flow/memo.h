#pragma once

#include <array>
#include <vector>

#include "flow/walker.h"

namespace hwtrace::flow {

// A walk, kept so that it need not be walked again. It fills one cache line.
struct alignas(64) Step {
  static constexpr int inline_calls = 2;

  Address from = no_address;
  std::uint64_t input = 0;  // the outcomes, or the target
  std::uint32_t tag = 0;    // the kind of input, and the version of the code
  std::uint32_t chain = 0;  // the next step in the same bucket

  Address next = no_address;
  std::array<Address, inline_calls> calls = {};  // if there are more, [0] says where they are
  std::uint32_t first_hop = 0;
  std::uint32_t count = 0;  // executions that are not yet added to its hops
  std::uint16_t hop_count = 0;
  std::int8_t depth_change = 0;
  std::uint8_t outcomes_used = 0;
  std::uint8_t next_width = 0;  // how many outcomes to look up next
  Need need = Need::nothing;
};
static_assert(sizeof(Step) == 64);

struct StepKey {
  Address from;
  std::uint64_t input;
  std::uint32_t tag;
};

// Finds steps. It is a few values that a hot loop can keep in registers.
struct StepIndex {
  std::size_t bucket_of(const StepKey& key) const {
    return (key.from + key.tag + key.input * 0x9e3779b97f4a7c15) * 0xd6e8feb86659fd93 >> shift;
  }

  Step* find(const StepKey& key) const {
    for (Step* step = &steps[buckets[bucket_of(key)]];; step = &steps[step->chain]) {
      if (((step->from ^ key.from) | (step->input ^ key.input) | (step->tag ^ key.tag)) == 0)
          [[likely]] {
        return step;
      }
      if (step->chain == 0) return nullptr;
    }
  }

  Step* steps;  // [0] matches no key
  const std::uint32_t* buckets;
  unsigned shift;
};

// The steps that a Decoder has seen, and how often each hop ran.
class Memo {
 public:
  // Enough more than a list holds that it can be copied in blocks of this size.
  static constexpr std::size_t hop_copy_block = 8;

  // With a budget of 0 it keeps no step. When the budget is used up it starts again.
  explicit Memo(std::size_t budget_bytes);

  StepIndex index() { return {steps_.data(), buckets_.data(), shift_}; }
  // Steps and hop lists from before are invalid after it. Null if the walk cannot be kept.
  Step* add(const StepKey& key, const Walk& walk);

  std::span<PtHop* const> hops_of(const Step& step) const {
    return {&hops_[step.first_hop], step.hop_count};
  }
  std::span<const Address> calls_of(const Step& step) const;

  // A step goes on this list when its count leaves 0. There is room for one more than all.
  Step**& counted_end() { return counted_end_; }
  void count(Step& step) {
    *counted_end_ = &step;
    counted_end_ += step.count++ == 0;
  }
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
  void grow_index();
  void move_counts_to_hops();
  void clear();

  std::size_t max_steps_;
  std::size_t max_hops_;
  std::vector<Step> steps_;
  std::vector<std::uint32_t> buckets_;
  unsigned shift_ = 0;
  std::vector<PtHop*> hops_;
  std::vector<Address> long_calls_;
  std::vector<Step*> counted_steps_;
  Step** counted_end_ = nullptr;
  std::vector<PtHop*> counted_hops_;
  std::vector<HopCount> counts_;
  std::size_t counted_bytes_ = 0;
};

}  // namespace hwtrace::flow
