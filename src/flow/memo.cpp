#include "flow/memo.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <numeric>

#include "base/nonzero.h"
#include "base/sorted_order.h"

namespace hwtrace::flow {
namespace {

constexpr std::size_t first_capacity = 512;
constexpr std::size_t most_sparse_capacity = 256 << 10;
constexpr std::size_t most_fetched_bytes = 512 << 10;

// No step runs more often than there are outcomes and packets: at most 6 for each byte.
constexpr std::size_t bytes_per_count_flush = std::size_t{1} << 28;

// A hot step has at least 2^-13 of all executions, and a warm one 2^-18.
constexpr unsigned hot_share_bits = 13;
constexpr unsigned warm_share_bits = 18;
constexpr std::uint32_t most_rare_count = 2;
constexpr std::size_t least_gathered_steps = 32 << 10;
constexpr std::uint64_t gather_bytes_per_step = 16;
constexpr std::uint64_t longest_gather_period = 32 << 20;

constexpr Thrift::Terms new_step_terms = {.price = 8,
                                          .most_debt = 32 << 10,
                                          .most_credit = 256 << 10,
                                          .least_rest = 32 << 10,
                                          .most_rest = 2 << 20};

constexpr std::int8_t long_depth_change = ReturnStack::crowded;

// A counted hop is its number, below how often the step runs it: once for each outcome at most.
constexpr std::uint32_t once = Memo::max_hops;
static_assert(pt::max_outcomes + 1 <= std::numeric_limits<std::uint32_t>::max() / once);

// Loops make most of a wide step, so listing their hops once shortens the work of adding it up.
std::size_t merge_repeats(std::span<const HopId> hops, std::uint32_t* to) {
  constexpr std::size_t longest_loop = 32;
  std::array<std::uint16_t, 2 * longest_loop> places = {};
  std::size_t count = 0;
  to[0] = hops.front();
  for (const HopId hop : hops) {
    std::uint16_t& place = places[hop % places.size()];
    const bool is_new = count == 0 || to[place] % once != hop;
    to[count] = hop;
    place = is_new ? count : place;
    count += is_new ? 1 : 0;
    to[place] += once;
  }
  return count;
}

}  // namespace

Memo::Memo(HopTable& hops, std::size_t budget_bytes)
    : hops_(hops),
      max_steps_(budget_bytes / 4 / sizeof(Step)),
      max_item_bytes_(budget_bytes / 2),
      thrift_(new_step_terms),
      phrases_(budget_bytes / 4) {
  clear();
}

inline bool Memo::is_fuller_than(unsigned quarters) const {
  const std::size_t item_bytes =
      (items_.size() + 2 * max_step_hops) * sizeof(Item) + long_calls_.size() * sizeof(NodeId) +
      moments_.size() * sizeof(Moment) + counted_hop_count_ * sizeof(counted_hops_[0]);
  return 4 * steps_.size() >= quarters * max_steps_ || 4 * item_bytes > quarters * max_item_bytes_;
}

void Memo::fetch_tables(std::size_t trace_bytes) const {
  const auto [slots, counts] = phrases_.tables();
  for (const auto table : {std::span(buckets_), std::span(step_counts_), slots, counts}) {
    if (table.size_bytes() > std::min(2 * trace_bytes, most_fetched_bytes)) continue;
    // With loads, since a burst of prefetches brings little in.
    const volatile std::uint32_t* const numbers = table.data();
    for (std::size_t i = 0; i < table.size(); i += 64 / sizeof table[0])
      static_cast<void>(numbers[i]);
  }
}

void Memo::tidy() {
  phrases_.move_counts_to(step_counts_);
  phrases_.clear();
  if (is_full()) {
    // Only steps that count can show that they are not rare.
    if (counted_hop_count_ != 0) drop_rare_steps();
    if (steps_.size() == 1 || is_fuller_than(3)) clear();
  } else {
    gather_hot_steps();
  }
  is_untidy_ = false;
  tidied_at_ = trace_bytes_;
}

void Memo::drop_rare_steps() {
  LargeVector<Rank> kept;
  for (std::uint32_t step = 1; step < steps_.size(); ++step) {
    if (step_counts_[step] > most_rare_count) kept.push_back({trails_[step].first_item, 0, step});
  }
  move_counts_to_hops();
  for (std::uint32_t step = 1; Rank& rank : kept) {
    steps_[step] = steps_[rank.index];
    trails_[step] = trails_[rank.index];
    trails_[step].follower = 0;
    rank.index = step++;
  }
  steps_.resize(1 + kept.size());
  trails_.resize(1 + kept.size());
  trails_[0] = {};

  sort_ranks(kept);
  std::uint32_t hop_count = 0;
  for (const Rank& rank : kept) {
    StepTrail& trail = trails_[rank.index];
    std::memmove(counted_hops_.data() + hop_count, counted_hops_.data() + trail.first_item,
                 trail.item_count * sizeof(counted_hops_[0]));
    trail.first_item = std::exchange(hop_count, hop_count + trail.item_count);
  }
  counted_hop_count_ = hop_count;
  fill_buckets(buckets_.size());
}

// The CPU's caches hold far more of a table if what is used lies on few pages.
void Memo::gather_hot_steps() {
  const auto counts = std::span(step_counts_).first(steps_.size());
  const std::uint64_t total = std::reduce(counts.begin(), counts.end(), std::uint64_t{0});
  const std::uint32_t hot_end = gather(1, total >> hot_share_bits);
  gather(hot_end, total >> warm_share_bits);
  const auto hot = counts.first(hot_end);
  is_vast_ = total - std::reduce(hot.begin(), hot.end(), std::uint64_t{0}) > total / 4;
}

// Moves the steps that ran so often to `front` and after. Returns where they end.
std::uint32_t Memo::gather(std::uint32_t front, std::uint64_t least_count) {
  const auto belongs = [&](std::uint32_t step) {
    return step_counts_[step] > least_count + most_rare_count;
  };
  for (std::uint32_t back = steps_.size() - 1; front < back; --back) {
    if (!belongs(back)) continue;
    while (front < back && belongs(front)) ++front;
    if (front < back) swap_steps(back, front++);
  }
  return front;
}

// The hot one also goes to the front of its chain.
void Memo::swap_steps(std::uint32_t hot, std::uint32_t cold) {
  link_to(hot, steps_[hot].key) = steps_[hot].chain;
  link_to(cold, steps_[cold].key) = hot;
  std::swap(steps_[hot], steps_[cold]);
  steps_[cold].chain = std::exchange(buckets_[index().bucket_of(steps_[cold].key)], cold);
  std::swap(trails_[hot], trails_[cold]);
  std::swap(step_counts_[hot], step_counts_[cold]);
}

void Memo::clear() {
  move_counts_to_hops();
  phrases_.clear();
  steps_ = LargeVector<Step>(1);
  trails_ = LargeVector<StepTrail>(1);
  items_ = LargeVector<Item>(item_copy_block);
  moments_ = LargeVector<Moment>();
  for (auto* numbers : {&counted_hops_, &buckets_, &step_counts_})
    *numbers = LargeVector<std::uint32_t>();
  counted_hop_count_ = 0;
  long_calls_.clear();
  grow_index();
}

void Memo::fill_buckets(std::size_t count) {
  buckets_.assign(count, 0);
  shift_ = 64 - std::countr_zero(count);
  // What was seen first is usually what runs most, so it goes to the front of its chain.
  for (std::size_t step = steps_.size() - 1; step != 0; --step)
    steps_[step].chain = std::exchange(buckets_[index().bucket_of(steps_[step].key)], step);
}

void Memo::grow_index() {
  const std::size_t capacity = std::max(2 * step_counts_.size(), first_capacity);
  // Few collisions matter most while the buckets fit the CPU's caches.
  fill_buckets(capacity * (capacity > most_sparse_capacity ? 2 : 4));
  make_room(steps_, capacity);
  make_room(trails_, capacity);

  make_room(step_counts_, capacity);
  step_counts_.resize(capacity);
}

// With a `step` of 0, the end of the key's chain.
std::uint32_t& Memo::link_to(std::uint32_t step, const StepKey& key) {
  std::uint32_t* slot = &buckets_[index().bucket_of(key)];
  while (*slot != step) slot = &steps_[*slot].chain;
  return *slot;
}

void Memo::keep_calls(Step& step, const Walk& walk) {
  const auto calls = std::span(walk.calls).last(std::min(walk.calls.size(), ReturnStack::depth));
  if (calls.size() <= step.calls.size()) {
    std::ranges::copy(calls, step.calls.begin());
    step.depth_change = calls.size() - step.guard_count - walk.pops + step.return_mask;
  } else {
    step.calls = {static_cast<NodeId>(long_calls_.size()), static_cast<NodeId>(calls.size())};
    step.depth_change = long_depth_change;
    long_calls_.append_range(calls);
  }
}

Step& Memo::add_step(const StepKey& key, const Walk& walk, std::size_t first_item,
                     std::size_t item_count) {
  if (steps_.size() == step_counts_.size()) grow_index();
  thrift_.charge_miss();
  const bool returns = walk.need == Need::return_address;
  Step& step = steps_.emplace_back();
  step.key = key;
  step.next = returns ? StepKey::return_from(walk.node, no_node) : walk.next;
  step.guard_count = walk.returns - key.begins_with_return();
  step.outcomes_used = walk.outcomes_used;
  step.need = walk.need;
  step.packets_used = key.is_closed() && (walk.need == Need::nothing || walk.need == Need::enable);
  step.return_mask = returns ? -1 : 0;
  keep_calls(step, walk);
  trails_.push_back({.last_hop = walk.hops.empty() ? no_hop : walk.hops.back(),
                     .next_node = walk.node,
                     .first_item = static_cast<std::uint32_t>(first_item),
                     .item_count = static_cast<std::uint16_t>(item_count),
                     .is_cut = walk.need == Need::enable});

  link_to(0, key) = steps_.size() - 1;
  is_untidy_ = is_untidy_ || is_full();
  return step;
}

Step& Memo::add(const StepKey& key, const Walk& walk, std::span<const Item> items,
                const Moment* moments) {
  const std::size_t first = items_.size() - item_copy_block;
  make_room(items_, items_.size() + items.size());
  items_.insert(items_.end() - item_copy_block, items.begin(), items.end());
  if (moments != nullptr) {
    make_room(moments_, items_.size());
    moments_.resize(items_.size());
    std::copy_n(moments, items.size(), moments_.begin() + first);
  }
  return add_step(key, walk, first, items.size());
}

Step& Memo::add_for_counting(const StepKey& key, const Walk& walk) {
  const std::size_t first = counted_hop_count_;
  std::size_t count = walk.hops.size();
  if (first + count >= counted_hops_.size()) resize_ahead(first + count, counted_hops_);
  if (walk.outcomes_used <= StepKey::few) {
    std::ranges::transform(walk.hops, &counted_hops_[first], [](HopId hop) { return hop + once; });
  } else {
    count = merge_repeats(walk.hops, &counted_hops_[first]);
  }
  counted_hop_count_ += count;
  return add_step(key, walk, first, count);
}

void Memo::add_phrase(const Phrase& phrase, std::size_t size,
                      std::span<const std::uint32_t> steps) {
  phrases_.add(phrase, size, steps);
  is_untidy_ = is_untidy_ || phrases_.is_full();
}

unsigned Memo::count_with(const StepKey& key) {
  unsigned count = 0;
  for (std::uint32_t step = buckets_[index().bucket_of(key)]; step != 0; step = steps_[step].chain)
    count += steps_[step].key == key;
  return count;
}

void Memo::change_stack(const Step& step, ReturnStack& returns) const {
  if (step.depth_change == long_depth_change)
    return returns.apply(step.guard_count,
                         std::span(long_calls_).subspan(step.calls[0], step.calls[1]));
  const int count = std::max(step.depth_change + step.guard_count, 0);
  returns.apply(count - step.depth_change, std::span(step.calls).first(count));
}

void Memo::note_trace_bytes(std::size_t bytes) {
  thrift_.note_trace_bytes(bytes);
  phrases_.note_trace_bytes(bytes);
  trace_bytes_ += bytes;
  const std::uint64_t period = std::max(steps_.size() * gather_bytes_per_step,
                                        std::min(trace_bytes_ / 4, longest_gather_period));
  // Gathering would drop the phrases, which save more.
  if (steps_.size() >= least_gathered_steps && trace_bytes_ - tidied_at_ > period &&
      (phrases_.is_empty() || !phrases_.is_useful()))
    is_untidy_ = true;
  if (trace_bytes_ - counted_from_ > bytes_per_count_flush) move_counts_to_hops();
}

void Memo::move_counts_to_hops() {
  phrases_.move_counts_to(step_counts_);
  take_nonzero(std::span(step_counts_), steps_.size(),
               [&](std::size_t step, std::uint64_t executions) {
                 const StepTrail& trail = trails_[step];
                 for (const std::uint32_t hop :
                      std::span(counted_hops_).subspan(trail.first_item, trail.item_count))
                   hops_.count(hop % once, executions * (hop / once));
                 if (trail.is_cut) hops_.cut(trail.last_hop, executions);
               });
  counted_from_ = trace_bytes_;
}

}  // namespace hwtrace::flow
