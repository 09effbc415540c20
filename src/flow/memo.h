#pragma once

#include <array>

#include "flow/phrase_book.h"
#include "flow/return_stack.h"
#include "flow/stamped_stretch.h"
#include "flow/step.h"

namespace hwtrace::flow {

// The steps that a Decoder has seen.
class Memo {
 public:
  // What a step gives each time that it runs: a Hop's address, or a Summary.
  using Item = std::uint64_t;
  // Enough more than a list holds that it can be copied in blocks of this size.
  static constexpr std::size_t item_copy_block = 8;
  static constexpr std::size_t max_step_hops = 1024;
  static constexpr std::size_t max_hops = 1 << 26;

  // With a budget of 0 it keeps no step.
  Memo(HopTable& hops, std::size_t budget_bytes);

  StepIndex index() {
    return {steps_.data(),       trails_.data(), buckets_.data(),
            step_counts_.data(), shift_,         multiplier_};
  }

  // False while new steps come so fast that plain walking is quicker.
  bool is_useful() const { return max_steps_ != 0 && !thrift_.is_resting(); }
  // Whether the steps that run often are too many for the CPU's nearer caches.
  bool is_vast() const { return is_vast_; }
  // An untidy memo takes no step before tidy(), which makes all steps, phrases and places invalid.
  bool is_untidy() const { return is_untidy_; }
  void tidy();
  // Between two buffers, the traced program empties the CPU's caches. This reads the tables that
  // are small beside the next buffer in order, which is far faster than lookup by lookup.
  void fetch_tables(std::size_t trace_bytes) const;

  // These two make the index and the lists from before invalid.
  // `moments` is null, or has one for each item, counted from the step's start.
  Step& add(const StepKey& key, const Walk& walk, std::span<const Item> items,
            const Moment* moments);
  Step& add_for_counting(const StepKey& key, const Walk& walk);
  // How many steps have this key. They differ in their guards.
  unsigned count_with(const StepKey& key);

  PhraseBook& phrases() { return phrases_; }
  void add_phrase(const Phrase& phrase, std::size_t size, std::span<const std::uint32_t> steps);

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
  void keep_calls(Step& step, const Walk& walk);
  bool is_fuller_than(unsigned quarters) const;
  bool is_full() const { return is_fuller_than(4); }

  void drop_rare_steps();
  void gather_hot_steps();
  std::uint32_t gather(std::uint32_t front, std::uint64_t least_count);
  void swap_steps(std::uint32_t hot, std::uint32_t cold);
  std::uint32_t& link_to(std::uint32_t step, const StepKey& key);
  void fill_buckets(std::size_t count);
  void grow_index();

  HopTable& hops_;
  std::size_t max_steps_;
  std::size_t max_item_bytes_;
  LargeVector<Step> steps_;
  LargeVector<StepTrail> trails_;
  LargeVector<std::uint32_t> buckets_;
  unsigned shift_ = 0;
  // As a constant, the hot loops would build it anew for each step.
  std::uint64_t multiplier_ = 0xd6e8feb86659fd93;

  LargeVector<Item> items_;
  LargeVector<Moment> moments_;              // of the items, up to the last that has one
  LargeVector<std::uint32_t> counted_hops_;  // in place of items, for steps that count
  std::size_t counted_hop_count_ = 0;
  std::vector<NodeId> long_calls_;
  LargeVector<std::uint32_t> step_counts_;

  std::uint64_t trace_bytes_ = 0;
  std::uint64_t counted_from_ = 0;  // these two are values of `trace_bytes_`
  std::uint64_t tidied_at_ = 0;
  bool is_untidy_ = false;
  bool is_vast_ = false;
  Thrift thrift_;
  PhraseBook phrases_;
};

}  // namespace hwtrace::flow
