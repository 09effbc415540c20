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

// The memo rests if this many steps come from little trace, and not because its code is new.
constexpr std::size_t watched_steps = 4096;
constexpr std::size_t least_bytes_per_step = 8;
constexpr std::size_t most_steps_per_new_hop = 4;
constexpr std::size_t rest_bytes = 1 << 20;

// An item for counting is a hop's number, below how often the step runs it.
constexpr Memo::Item once = Memo::Item{1} << 32;
constexpr std::size_t longest_merged_loop = 32;

}  // namespace

Memo::Memo(HopTable& hops, std::size_t budget_bytes)
    : hops_(hops),
      max_steps_(budget_bytes / 4 / sizeof(Step)),
      max_items_(budget_bytes / 2 / sizeof(Item)) {
  clear();
}

bool Memo::is_full() const {
  return steps_.size() >= max_steps_ ||
         items_.size() + long_calls_.size() + 2 * max_step_hops > max_items_;
}

void Memo::clear() {
  move_counts_to_hops();
  steps_.assign(1, Step{});
  trails_.assign(1, {});
  items_.assign(item_copy_block, 0);
  chains_.assign(1, 0);
  step_counts_.clear();
  long_calls_.clear();
  return_places_.clear();
  buckets_.resize(first_bucket_count / 2);
  grow_index();
}

void Memo::grow_index() {
  buckets_.assign(2 * buckets_.size(), 0);
  shift_ = 64 - std::countr_zero(buckets_.size());
  // What was seen first is usually what runs most, so it goes to the front of its chain.
  for (std::size_t step = steps_.size() - 1; step != 0; --step)
    chains_[step] = std::exchange(buckets_[index().bucket_of(steps_[step].key)], step);
  const std::size_t capacity = buckets_.size() / buckets_per_step;
  make_room(steps_, capacity);
  make_room(trails_, capacity);
  make_room(chains_, capacity);
  make_room(step_counts_, capacity);
  step_counts_.resize(capacity);
}

void Memo::link(std::uint32_t step) {
  std::uint32_t* slot = &buckets_[index().bucket_of(steps_[step].key)];
  while (*slot != 0) slot = &chains_[*slot];
  *slot = step;
}

void Memo::watch_growth() {
  const std::size_t new_hops = hops_.size() - std::exchange(hops_when_watched_, hops_.size());
  if (trace_bytes_ < watched_from_ + watched_steps * least_bytes_per_step &&
      new_hops * most_steps_per_new_hop < watched_steps) {
    rest_until_ = trace_bytes_ + rest_bytes;
  }
  watched_from_ = std::max(trace_bytes_, rest_until_);
}

Step& Memo::add(const StepKey& key, const Walk& walk, std::span<const Item> items) {
  if (steps_.size() == step_counts_.size()) grow_index();
  if (steps_.size() % watched_steps == 0) watch_growth();
  const bool returns = walk.need == Need::return_address;
  const auto calls = std::span(walk.calls).last(std::min(walk.calls.size(), ReturnStack::depth));
  Step& step = steps_.emplace_back(
      Step{.key = key,
           .next = walk.next,
           .first_item = static_cast<std::uint32_t>(items_.size() - item_copy_block),
           .item_count = static_cast<std::uint16_t>(items.size()),
           .depth_change =
               static_cast<std::int8_t>(walk.pops || returns ? -1 : static_cast<int>(calls.size())),
           .outcomes_used = static_cast<std::uint8_t>(walk.outcomes_used),
           .packets_used = key.is_closed() && walk.need <= Need::enable,
           .return_mask = static_cast<std::int8_t>(returns ? -1 : 0),
           .need = walk.need});
  make_room(items_, items_.size() + items.size());
  items_.insert(items_.end() - item_copy_block, items.begin(), items.end());
  trails_.push_back({walk.hops.empty() ? no_hop : walk.hops.back()});
  chains_.emplace_back();
  const bool is_simple = step.depth_change <= Step::inline_calls;
  step.simple_depth_change = is_simple ? step.depth_change : ReturnStack::crowded;
  if (is_simple) {
    std::ranges::copy(calls, step.calls.begin());
  } else {
    step.calls[0] = long_calls_.size();
    long_calls_.insert(long_calls_.end(), calls.begin(), calls.end());
  }
  link(steps_.size() - 1);
  return step;
}

// Loops make most of a wide step, so listing their hops once shortens the work of adding it up.
Step& Memo::add_for_counting(const StepKey& key, const Walk& walk) {
  std::array<Item, max_step_hops> items;
  if (walk.outcomes_used <= StepKey::few) {
    std::ranges::transform(walk.hops, items.begin(), [](HopId hop) { return hop + once; });
    return add(key, walk, std::span(items).first(walk.hops.size()));
  }
  std::array<std::uint16_t, 2 * longest_merged_loop> places = {};
  std::size_t count = 0;
  items[0] = no_hop;
  for (const HopId hop : walk.hops) {
    std::uint16_t& place = places[hop % places.size()];
    const bool is_new = static_cast<HopId>(items[place]) != hop;
    items[count] = hop;
    place = is_new ? count : place;
    count += is_new ? 1 : 0;
    items[place] += once;
  }
  return add(key, walk, std::span(items).first(count));
}

// Places of code are even.
Place Memo::place_of_return(Place code, Address address) {
  return return_places_.try_emplace({code, address}, 2 * return_places_.size() + 1).first->second;
}

std::span<const Address> Memo::calls_of(const Step& step) const {
  const std::size_t count = std::max<int>(step.depth_change, 0);
  return {count > Step::inline_calls ? &long_calls_[step.calls[0]] : step.calls.data(), count};
}

void Memo::note_trace_bytes(std::size_t bytes) {
  trace_bytes_ += bytes;
  if (trace_bytes_ - counted_from_ > bytes_per_count_flush) move_counts_to_hops();
}

inline void Memo::add_to_hops(std::size_t step, std::uint64_t executions) {
  hops_.count(
      items_of(steps_[step]), [](Item item) { return static_cast<HopId>(item); },
      [&](Item item) { return executions * (item / once); });
  if (steps_[step].need == Need::enable) hops_.cut(trails_[step].last_hop, executions);
}

void Memo::move_counts_to_hops() {
  for (std::size_t block = 0; block < steps_.size(); block += count_scan_block) {
    // Most steps of a long-lived memo have not run, and a loop with no exit tells that fastest.
    const auto counts = std::span(step_counts_).subspan(block).first<count_scan_block>();
    if (std::reduce(counts.begin(), counts.end(), 0U, std::bit_or()) == 0) continue;
    for (std::size_t i = 0; i < count_scan_block; ++i) {
      if (counts[i] != 0) add_to_hops(block + i, std::exchange(counts[i], 0));
    }
  }
  counted_from_ = trace_bytes_;
}

}  // namespace hwtrace::flow
