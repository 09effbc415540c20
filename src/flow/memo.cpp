#include "flow/memo.h"

#include <algorithm>
#include <bit>

#include "flow/return_stack.h"

namespace hwtrace::flow {
namespace {

// Sparse, because a second probe is a mispredicted branch and a bucket is only 4 bytes.
constexpr std::size_t buckets_per_step = 8;
constexpr std::size_t first_bucket_count = 2048;
// A byte of trace gives at most 6 outcomes, and each makes a step run at most once.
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
  long_calls_.clear();
  buckets_.resize(first_bucket_count / 2);
  grow_index();
}

void Memo::grow_index() {
  buckets_.assign(2 * buckets_.size(), 0);
  shift_ = 64 - std::countr_zero(buckets_.size());
  for (std::uint32_t step = 1; step < steps_.size(); ++step) link(step);

  const std::ptrdiff_t counted = counted_end_ - counted_steps_.data();
  counted_steps_.resize(buckets_.size() / buckets_per_step + 2);
  counted_end_ = counted_steps_.data() + counted;
}

// At the end of its chain: what was seen first is usually what runs most.
void Memo::link(std::uint32_t step) {
  Step& added = steps_[step];
  added.chain = 0;
  std::uint32_t* slot = &buckets_[index().bucket_of({added.from, added.input, added.tag})];
  while (*slot != 0) slot = &steps_[*slot].chain;
  *slot = step;
}

Step* Memo::add(const StepKey& key, const Walk& walk) {
  if (max_steps_ == 0 || walk.failure != GapReason::none) return nullptr;
  if (steps_.size() > max_steps_ ||
      hops_.size() + long_calls_.size() + walk.hops.size() > max_hops_) {
    move_counts_to_hops();
    clear();
  }
  if (steps_.size() * buckets_per_step > buckets_.size()) grow_index();

  const auto calls = std::span(walk.calls).last(std::min(walk.calls.size(), ReturnStack::depth));
  Step& step = steps_.emplace_back(Step{
      .from = key.from,
      .input = key.input,
      .tag = key.tag,
      .next = walk.next,
      .first_hop = static_cast<std::uint32_t>(hops_.size() - hop_copy_block),
      .hop_count = static_cast<std::uint16_t>(walk.hops.size()),
      .depth_change = static_cast<std::int8_t>(walk.pops ? -1 : static_cast<int>(calls.size())),
      .outcomes_used = static_cast<std::uint8_t>(walk.outcomes_used),
      .need = walk.need});
  hops_.insert(hops_.end() - hop_copy_block, walk.hops.begin(), walk.hops.end());
  if (step.depth_change > Step::inline_calls) {
    step.calls[0] = long_calls_.size();
    long_calls_.insert(long_calls_.end(), calls.begin(), calls.end());
  } else {
    std::ranges::copy(calls, step.calls.begin());
  }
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

void Memo::move_counts_to_hops() {
  for (Step* step : std::span(counted_steps_.data(), counted_end_)) {
    const std::uint64_t executions = std::exchange(step->count, 0);
    const auto hops = hops_of(*step);
    for (PtHop* hop : hops) count(*hop, executions);
    if (step->need == Need::enable) hops.back()->cuts += executions;
  }
  counted_end_ = counted_steps_.data();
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
