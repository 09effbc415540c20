#include "flow/memo.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <numeric>

#include "flow/return_stack.h"

namespace hwtrace::flow {
namespace {

constexpr std::size_t buckets_per_step = 4;
constexpr std::size_t first_bucket_count = 2048;
constexpr std::size_t count_scan_block = 32;
// No step runs more often than there are outcomes and packets: at most 6 for each byte.
constexpr std::size_t bytes_per_count_flush = std::size_t{1} << 28;

}  // namespace

Memo::Memo(std::size_t budget_bytes)
    : max_steps_(budget_bytes / 4 / sizeof(Step)), max_hops_(budget_bytes / 4 / sizeof(void*)) {
  steps_.reserve(max_steps_ + 1);  // so that steps never move
  clear();
}

void Memo::clear() {
  steps_.assign(1, Step{});
  hops_.assign(hop_copy_block, nullptr);
  repeats_.clear();
  chains_.assign(1, 0);
  step_counts_.clear();
  long_calls_.clear();
  buckets_.resize(first_bucket_count / 2);
  grow_index();
}

void Memo::grow_index() {
  buckets_.assign(2 * buckets_.size(), 0);
  shift_ = 64 - std::countr_zero(buckets_.size());
  for (std::uint32_t step = 1; step < steps_.size(); ++step) link(step);

  step_counts_.resize(buckets_.size() / buckets_per_step + count_scan_block);
}

// At the end of its chain: what was seen first is usually what runs most.
void Memo::link(std::uint32_t step) {
  chains_[step] = 0;
  std::uint32_t* slot = &buckets_[index().bucket_of(steps_[step].key)];
  while (*slot != 0) slot = &chains_[*slot];
  *slot = step;
}

void Memo::keep_hops(std::span<PtHop* const> hops, bool once_each) {
  std::array<PtHop*, max_step_hops> distinct;
  if (once_each) {
    // Loops make most of a long step, so this shortens the work of adding up its count.
    std::size_t first = distinct.size();
    for (auto hop = hops.rbegin(); hop != hops.rend(); ++hop) {
      distinct[first - 1] = *hop;
      first -= (*hop)->repeats++ == 0;
    }
    hops = std::span(distinct).subspan(first);
  }
  hops_.insert(hops_.end() - hop_copy_block, hops.begin(), hops.end());
  for (PtHop* hop : hops) repeats_.push_back(std::exchange(hop->repeats, 0));
}

Step* Memo::add(const StepKey& key, const Walk& walk, bool for_counting) {
  if (walk.failure != GapReason::none || walk.hops.size() > max_step_hops) return nullptr;
  if (steps_.size() > max_steps_ ||
      hops_.size() + long_calls_.size() + walk.hops.size() > max_hops_) {
    move_counts_to_hops();
    clear();
    return nullptr;  // the key may hold the number of a step that is gone
  }
  if (steps_.size() * buckets_per_step > buckets_.size()) grow_index();

  const std::size_t first_hop = repeats_.size();
  keep_hops(walk.hops, for_counting);
  const auto calls = std::span(walk.calls).last(std::min(walk.calls.size(), ReturnStack::depth));
  Step& step = steps_.emplace_back(Step{
      .key = key,
      .next = walk.next,
      .first_hop = static_cast<std::uint32_t>(first_hop),
      .hop_count = static_cast<std::uint16_t>(repeats_.size() - first_hop),
      .depth_change = static_cast<std::int8_t>(walk.pops ? -1 : static_cast<int>(calls.size())),
      .outcomes_used = static_cast<std::uint8_t>(walk.outcomes_used),
      .closed = key.form() != StepKey::run_form && key.form() != StepKey::return_form,
      .need = walk.need});
  chains_.emplace_back();
  if (step.depth_change > Step::inline_calls) {
    step.calls[0] = long_calls_.size();
    long_calls_.insert(long_calls_.end(), calls.begin(), calls.end());
  } else {
    std::ranges::copy(calls, step.calls.begin());
  }
  const bool simple = step.depth_change <= Step::inline_calls && step.need <= Need::enable;
  step.simple_depth_change = simple ? step.depth_change : ReturnStack::crowded;
  link(steps_.size() - 1);
  return &step;
}

std::span<const Address> Memo::calls_of(const Step& step) const {
  const std::size_t count = std::max<int>(step.depth_change, 0);
  return {count > Step::inline_calls ? &long_calls_[step.calls[0]] : step.calls.data(), count};
}

void Memo::note_counted_bytes(std::size_t bytes) {
  counted_bytes_ += bytes;
  if (counted_bytes_ > bytes_per_count_flush) move_counts_to_hops();
}

inline void Memo::add_to_hops(const Step& step, std::uint64_t executions) {
  const auto hops = hops_of(step);
  const std::uint16_t* repeats = repeats_.data() + step.first_hop;
  for (PtHop* hop : hops) count(*hop, executions * *repeats++);
  if (step.need == Need::enable) hops.back()->cuts += executions;
}

void Memo::move_counts_to_hops() {
  for (std::size_t block = 0; block < steps_.size(); block += count_scan_block) {
    // Most steps of a long-lived memo have not run, and a loop with no exit tells that fastest.
    const auto counts = std::span(step_counts_).subspan(block).first<count_scan_block>();
    if (std::reduce(counts.begin(), counts.end(), 0U, std::bit_or()) == 0) continue;
    for (std::size_t i = 0; i < count_scan_block; ++i) {
      if (counts[i] != 0) add_to_hops(steps_[block + i], std::exchange(counts[i], 0));
    }
  }
  counted_bytes_ = 0;
}

void Memo::flush(CountSink& sink) {
  move_counts_to_hops();
  counts_.resize(counted_hops_.size());
  std::ranges::transform(counted_hops_, counts_.begin(), [](PtHop* hop) {
    const std::uint64_t executions = std::exchange(hop->executions, 0);
    const std::uint64_t arrivals = executions - std::exchange(hop->cuts, 0);
    return HopCount{hop, executions, hop->target_mapping != nullptr ? arrivals : 0,
                    hop->target_mapping};
  });
  counted_hops_.clear();
  sink.on_counts(counts_);
}

}  // namespace hwtrace::flow
