#pragma once

#include <array>

#include "base/number_map.h"
#include "flow/return_stack.h"
#include "flow/stamped_stretch.h"
#include "flow/step_key.h"
#include "flow/walker.h"

namespace hwtrace::flow {

// A walk, kept so that it need not be walked again. It fills one cache line.
struct alignas(64) Step {
  static constexpr int inline_calls = 4;

  // Writes `inline_calls` addresses, whether it has so many or not.
  void write_calls(Address* to) const {
    using Halves [[gnu::vector_size(sizeof(Address) * inline_calls / 2)]] = std::uint32_t;
    const auto first = load<Halves>(&key.from);
    const auto second = load<Halves>(calls.data());
    store(to, __builtin_shufflevector(first, first, 2, 1, 3, 1));
    const Halves upper = __builtin_shufflevector(first, first, 1, 1, 1, 1);
    store(to + 2, __builtin_shufflevector(second, upper, 2, 6, 3, 7));
  }

  StepKey key;

  // Return addresses, without the upper half that they share with `key.from`. If they do not fit,
  // [0] says where they are.
  std::array<std::uint32_t, inline_calls> calls = {};
  Address next = no_address;
  Place next_place = no_place;  // none if it is not of the same code, or no step can follow
  std::uint32_t chain = 0;      // the next step in its bucket

  // `depth_change` if that and `calls` are all that there is to it; else out of any range.
  std::int8_t simple_depth_change = 0;
  std::int8_t depth_change = 0;  // with the return that it stops at
  std::uint8_t outcomes_used = 0;
  std::uint8_t packets_used = 0;
  std::int8_t return_mask = 0;  // all ones if it stops at a return
  bool goes_straight = false;   // it uses its packet, and the next step has the same place
  Need need : 2 = Need::nothing;

  bool widens : 1 = false;  // the next run should have as many outcomes as a key can
};
static_assert(sizeof(Step) == 64);

// What a Step has no room for.
struct StepTrail {
  HopId last_hop = no_hop;     // if something can yet cut in after it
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

  // The step's number; 0 if there is none.
  std::size_t find(const StepKey& key) const { return find(key, buckets[bucket_of(key)]); }
  std::size_t find(const StepKey& key, std::size_t number) const {
    while (__builtin_expect(steps[number].key != key, 0)) {
      number = steps[number].chain;
      if (number == 0) return 0;
    }
    if (number == 0) __builtin_unreachable();
    return number;
  }

  Step* steps;  // [0] matches no key
  StepTrail* trails;
  const std::uint32_t* buckets;

  std::uint32_t* counts;  // for each step, the executions not yet added to its hops
  unsigned shift;
  std::uint64_t multiplier;
};

// The steps that a Decoder has seen.
class Memo {
 public:
  // What a step gives each time that it runs: a Hop's address, or a Summary.
  using Item = std::uint64_t;
  // Enough more than a list holds that it can be copied in blocks of this size.
  static constexpr std::size_t item_copy_block = 8;
  static constexpr std::size_t max_step_hops = 1024;
  static constexpr std::size_t max_hops = 1 << 26;
  static constexpr std::size_t guess_count = 8192;

  // With a budget of 0 it keeps no step.
  Memo(HopTable& hops, std::size_t budget_bytes);

  StepIndex index() {
    return {steps_.data(),       trails_.data(), buckets_.data(),
            step_counts_.data(), shift_,         multiplier_};
  }
  // Numbers of steps, for a Follower to keep under any clue that it likes.
  std::uint32_t* guesses() {
    guesses_.resize(guess_count);
    return guesses_.data();
  }
  // False while new steps come so fast that plain walking is quicker.
  bool is_useful() const { return max_steps_ != 0 && trace_bytes_ >= rest_until_; }
  // Whether the steps that run often are too many for the CPU's nearer caches.
  bool is_vast() const { return is_vast_; }
  // An untidy memo takes no step before tidy(), which makes all steps and places invalid.
  bool is_untidy() const { return is_untidy_; }
  void tidy();

  // These two make the index and the lists from before invalid.
  // `moments` is null, or has one for each item, counted from the step's start.
  Step& add(const StepKey& key, const Walk& walk, std::span<const Item> items,
            const Moment* moments);
  Step& add_for_counting(const StepKey& key, const Walk& walk);
  // Of the steps that begin with the return which ends the block at `address`.
  Place place_of_return(Place code, Address address);

  std::span<const Item> items_of(std::size_t step) const {
    return {&items_[trails_[step].first_item], trails_[step].item_count};
  }
  const Moment* moments_of(std::size_t step) const { return &moments_[trails_[step].first_item]; }
  // For any step, but slower than what a Lane does for a simple one.
  void change_stack(const Step& step, ReturnStack& returns) const;

  // Call it for all trace that is decoded.
  void note_trace_bytes(std::size_t bytes);
  std::uint64_t trace_bytes() const { return trace_bytes_; }
  void move_counts_to_hops();
  // Drops all steps, whose counts go to their hops, and frees their memory.
  void clear();

 private:
  Step& add_step(const StepKey& key, const Walk& walk, std::size_t first_item,
                 std::size_t item_count);
  bool is_full() const;

  void gather_hot_steps();
  std::uint32_t gather(std::uint32_t front, std::uint64_t least_count);
  void swap_steps(std::uint32_t hot, std::uint32_t cold);
  std::uint32_t& link_to(std::uint32_t step, const StepKey& key);
  void grow_index();
  void charge_new_step();

  HopTable& hops_;
  std::size_t max_steps_;
  std::size_t max_item_bytes_;
  LargeVector<Step> steps_;
  LargeVector<StepTrail> trails_;
  LargeVector<std::uint32_t> buckets_;
  unsigned shift_ = 0;
  std::uint64_t multiplier_ = 0xd6e8feb86659fd93;

  LargeVector<Item> items_;
  LargeVector<Moment> moments_;              // of the items, up to the last that has one
  LargeVector<std::uint32_t> counted_hops_;  // in place of items, for steps that count
  std::vector<Address> long_calls_;
  std::vector<std::uint32_t> guesses_;
  LargeVector<std::uint32_t> step_counts_;
  NumberMap<std::pair<Place, Address>, Place> return_places_;

  std::uint64_t trace_bytes_ = 0;
  std::uint64_t counted_from_ = 0;  // these three are values of `trace_bytes_`

  std::uint64_t rest_until_ = 0;
  std::uint64_t tidied_at_ = 0;
  bool is_untidy_ = false;
  bool is_vast_ = false;
  std::int64_t debt_ = 0;  // in bytes of trace
  std::uint64_t rest_bytes_;
};

}  // namespace hwtrace::flow
