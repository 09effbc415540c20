#include "flow/sink_adapters.h"

#include <algorithm>
#include <utility>

#include "flow/selection.h"

namespace hwtrace::flow {
namespace {

// How long after the trace reaches __switch_to the sideband may put that switch.
constexpr Nanoseconds max_switch_lead = 20'000;

bool is_kernel_address(Address address) { return address > no_address; }

}  // namespace

void SelectingSink::on_context(const Context& context, Nanoseconds) {
  if (std::exchange(context_, &context) != &context) selected_ = selects(selection_, context);
  // Telling the context again tells when it came back, as from a guest that is not selected.
  if (!selected_) told_ = nullptr;
}

inline bool SelectingSink::admit(Nanoseconds time) {
  if (!selected_ || time < from_ || time >= to_) return false;
  if (std::exchange(told_, context_) != context_) next_.on_context(*context_, time);
  return true;
}

void SelectingSink::on_hops(std::span<const Hop* const> hops, Nanoseconds time) {
  if (admit(time)) next_.on_hops(hops, time);
}

void SelectingSink::on_summaries(std::span<const Summary> summaries, Nanoseconds time) {
  if (admit(time)) next_.on_summaries(summaries, time);
}

void SelectingSink::on_timed_summaries(std::span<const Summary> summaries,
                                       const Nanoseconds* times) {
  if (times[summaries.size() - 1] < to_ && admit(times[0]))
    return next_.on_timed_summaries(summaries, times);
  Sink::on_timed_summaries(summaries, times);
}

void SelectingSink::on_event(const Event& event) {
  if (admit(event.time)) next_.on_event(event);
}

void SwitchAligningSink::tell(const Context& context, Nanoseconds time) {
  told_ = &context;
  next_.on_context(context, time);
}

void SwitchAligningSink::on_context(const Context& context, Nanoseconds time) {
  by_time_ = &context;
  const bool is_thread_switch = told_ != nullptr && told_->machine == context.machine &&
                                told_->tid != context.tid && told_->tid != -1;
  tell(in_kernel_ && is_thread_switch ? *told_ : context, time);
}

void SwitchAligningSink::on_switch(Nanoseconds time) {
  if (by_time_->tid != told_->tid) return tell(*by_time_, time);
  const Stint stint = scene_.locate(stream_, time, {});
  if (stint.context != by_time_ || stint.until - time > max_switch_lead) return;
  tell(*scene_.locate(stream_, stint.until, {}).context, time);
}

void SwitchAligningSink::on_hops(std::span<const Hop* const> hops, Nanoseconds time) {
  while (!hops.empty()) {
    const Address start = hops.front()->block->start;
    if (start == switch_address_ && at_switch_) on_switch(time);
    in_kernel_ = is_kernel_address(start);
    if (!in_kernel_ && told_ != by_time_) tell(*by_time_, time);
    // Up to the next place where the thread may change: the switch, or a change of privilege.
    const auto last = std::ranges::find_if(hops, [&](const Hop* hop) {
      return hop->target == switch_address_ || is_kernel_address(hop->target) != in_kernel_;
    });
    const std::size_t count = std::min<std::size_t>(last - hops.begin() + 1, hops.size());
    at_switch_ = hops[count - 1]->target == switch_address_;
    next_.on_hops(hops.first(count), time);
    hops = hops.subspan(count);
  }
}

void SwitchAligningSink::on_event(const Event& event) {
  next_.on_event(event);
  if (event.kind == EventKind::async_branch) {
    in_kernel_ = is_kernel_address(event.to);
  } else if (breaks_flow(event.kind)) {
    in_kernel_ = false;
    if (told_ != by_time_) tell(*by_time_, event.time);
  }
}

void CountingSink::on_context(const Context& context, Nanoseconds) { context_ = &context; }

void CountingSink::on_hops(std::span<const Hop* const> hops, Nanoseconds time) {
  for (const Hop* hop : hops) {
    if (last_ != nullptr && last_->target == hop->block->start) {
      hops_.target_mapping(last_->id) = hop->block->mapping;
    } else {
      cut_last_hop();
    }
    hops_.add(*hop);
    hops_.count(hop->id, 1);
    last_ = hop;
  }
  time_ = time;
}

void CountingSink::on_event(const Event& event) {
  if (breaks_flow(event.kind)) cut_last_hop();
  if (event.kind == EventKind::gap) output_->on_gap(event, *context_);
}

void CountingSink::cut_last_hop() {
  if (const Hop* hop = std::exchange(last_, nullptr)) hops_.cut(hop->id, 1);
}

void CountingSink::finish(bool runs_on) {
  if (last_ != nullptr && runs_on) {
    const image::Mapping*& mapping = hops_.target_mapping(last_->id);
    const Address target = last_->target;
    if (mapping == nullptr)
      mapping = context_->space_of(target).find(target, time_ != 0 ? time_ : end_of_time).mapping;
    if (mapping != nullptr) last_ = nullptr;
  }
  cut_last_hop();
}

}  // namespace hwtrace::flow
