#include "analysis/steps.h"

#include <algorithm>
#include <utility>

#include "analysis/code.h"

namespace hwtrace::analysis {
namespace {

constexpr std::size_t steps_in_cache = 256;

bool bears_on_stacks(EventKind kind) {
  switch (kind) {
    case EventKind::enabled:
    case EventKind::disabled:
    case EventKind::async_disabled:
    case EventKind::async_branch:
    case EventKind::gap:
    case EventKind::trace_stop:
    case EventKind::tsx_abort:
    case EventKind::paging:
    case EventKind::maintenance:
      return true;
    default:
      return false;
  }
}

}  // namespace

StepMaker::StepMaker(FunctionTable& functions, bool inlined, std::size_t batch_size)
    : functions_(functions),
      inlined_(inlined),
      batch_size_(batch_size),
      storage_(std::make_unique_for_overwrite<std::byte[]>(batch_size * sizeof(Step))),
      steps_(reinterpret_cast<Step*>(storage_.get())) {}

void StepMaker::start(Take take) { take_ = std::move(take); }

void StepMaker::finish() {
  close_run();
  flush(true);
}

void StepMaker::flush(bool is_last) {
  Step* end = matcher_.fold(next_step_);
  matcher_.end_batch();
  take_({{steps_, end}, asides_}, is_last);
  next_step_ = steps_;
  room_ = batch_size_;
  asides_.resize(1);
}

void StepMaker::add_step(const Step& step) {
  *next_step_++ = step;
  if (--room_ == 0) flush();
}

void StepMaker::close_run() {
  if (run_.first != nullptr) add_step({run_.first, nullptr, run_.time, run_.instructions});
  run_ = {};
}

void StepMaker::add_aside(const Aside& aside) {
  close_run();
  asides_.push_back(aside);
  add_step({.instructions = asides_.size() - 1});
  chain_ = nullptr;
}

void StepMaker::on_context(const flow::Context& context, Nanoseconds time) {
  add_aside(ContextChange{&context, time});
}

void StepMaker::on_event(const Event& event) {
  if (bears_on_stacks(event.kind)) add_aside(event);
}

void StepMaker::forget_blocks() {
  forgotten_sites_ = std::exchange(sites_, std::make_unique<SiteTable>());
  passages_.clear();
  inlined_runs_.clear();
}

[[gnu::noinline]] StepMaker::Passage StepMaker::learn(const flow::Hop& hop) {
  const flow::Block& block = *hop.block;
  Site& site = sites_->make_room_for(block.id);
  if (site.function == nullptr) site = site_maker_.site_of(block);
  return entry_for(passages_, hop.id) = {block.id, site_maker_.is_notable(site, hop),
                                         block.instruction_count};
}

inline StepMaker::Passage StepMaker::passage_of(const flow::Hop& hop) {
  const bool is_known = hop.id < passages_.size() && passages_[hop.id].instructions != 0;
  return is_known ? passages_[hop.id] : learn(hop);
}

inline StepMaker::Stretch StepMaker::stretch_of(const flow::Hop* hop) {
  const Passage passage = passage_of(*hop);
  return {passage.block, passage.block, passage.instructions, passage.notable != 0};
}

// From the top, a summary holds `last`, 16 bits of `first - last`, `instructions` and `notable`.
// One block always fits, since only Intel PT is summarised, and its blocks are short.
inline bool StepMaker::Stretch::fits_summary() const {
  return last + static_cast<std::int16_t>(first - last) == first && instructions < 1 << 15;
}

inline flow::Summary StepMaker::Stretch::summary() const {
  return flow::Summary{last} << 32 | (first - last) << 16 | instructions << 1 | (notable ? 1 : 0);
}

inline StepMaker::Stretch StepMaker::stretch_of(flow::Summary summary) {
  const auto last = static_cast<std::uint32_t>(summary >> 32);
  return {last + static_cast<std::int16_t>(summary >> 16), last,
          static_cast<std::uint32_t>(summary & 0xffff) >> 1, (summary & 1) != 0};
}

std::size_t StepMaker::summarise(std::span<const flow::Hop* const> hops, flow::Summary* to,
                                 std::uint16_t* last_hops) {
  std::size_t count = 0;
  Stretch open{.notable = true};
  for (std::size_t hop = 0; hop < hops.size(); ++hop) {
    const Stretch next = stretch_of(hops[hop]);
    const Stretch joined{open.first, next.notable ? next.last : open.last,
                         open.instructions + next.instructions, next.notable};
    const bool joins = !open.notable && joined.fits_summary();
    open = joins ? joined : next;
    count += joins ? 0 : 1;
    to[count - 1] = open.summary();
    last_hops[count - 1] = hop;
  }
  return count;
}

// Which are notable is hard to predict, so each one writes a step and only those keep it.
template <typename Item, typename NextTime>
void StepMaker::add_stretches(std::span<const Item> items, NextTime next_time) {
  const SiteTable& sites = *sites_;
  while (!items.empty()) {
    const std::size_t count = std::min({items.size(), room_, steps_in_cache});
    Step* step = next_step_;
    const Site* first = run_.first;
    std::uint64_t instructions = run_.instructions;
    Nanoseconds time = 0;
    for (const Item item : items.first(count)) {
      time = next_time();
      const Stretch stretch = stretch_of(item);
      const Site* own_first = sites.find(stretch.first);
      const Site* last = sites.find(stretch.last);
      __builtin_prefetch(own_first);
      __builtin_prefetch(last);
      const std::uint64_t goes_on = std::uint64_t{stretch.notable} - 1;
      first = first == nullptr ? own_first : first;
      instructions += stretch.instructions;
      *step = {first, last, time, instructions};
      step += stretch.notable;
      first = reinterpret_cast<const Site*>(reinterpret_cast<std::uintptr_t>(first) & goes_on);
      instructions &= goes_on;
    }
    room_ -= step - std::exchange(next_step_, step);
    run_ = {first, nullptr, time, instructions};
    items = items.subspan(count);
    if (room_ == 0) {
      flush();
    } else if (std::cmp_greater_equal(next_step_ - matcher_.folded_end(), steps_in_cache / 2)) {
      next_step_ = matcher_.fold(next_step_);
    }
  }
}

void StepMaker::on_hops(std::span<const flow::Hop* const> hops, Nanoseconds time) {
  if (!inlined_) return add_stretches(hops, [=] { return time; });
  for (const flow::Hop* hop : hops) add_inlined_hop(*hop, time);
}

void StepMaker::on_summaries(std::span<const flow::Summary> summaries, Nanoseconds time) {
  add_stretches(summaries, [=] { return time; });
}

void StepMaker::on_timed_summaries(std::span<const flow::Summary> summaries,
                                   const Nanoseconds* times) {
  add_stretches(summaries, [times]() mutable { return *times++; });
}

const std::vector<StepMaker::InlinedRun>& StepMaker::inlined_runs_of(const flow::Block& block) {
  std::vector<InlinedRun>& runs = entry_for(inlined_runs_, block.id);
  if (!runs.empty()) return runs;
  const image::Module& module = *block.mapping->module;
  for_each_instruction(
      block.mapping->module_address(block.start), sizes_of(block), [&](Address address, auto) {
        const std::vector<image::SourceFrame> frames = module.frames_at(address);
        InlineChain chain;
        for (std::size_t i = frames.size(); i > 1; --i) {
          chain.push_back({&functions_.inlined(module, frames[i - 2].function.name),
                           frames[i - 1].position.line});
        }
        const InlineChain* kept = &*chains_.insert(std::move(chain)).first;
        if (runs.empty() || runs.back().chain != kept) runs.push_back({kept});
        ++runs.back().instructions;
      });
  return runs;
}

void StepMaker::add_inlined_hop(const flow::Hop& hop, Nanoseconds time) {
  const Passage passage = passage_of(hop);
  const Site* site = sites_->find(passage.block);
  if (run_.first == nullptr) run_ = {site, nullptr, time, 0};
  for (const InlinedRun& part : inlined_runs_of(*hop.block)) {
    if (part.chain != chain_ && !site->is_stub) {
      add_aside(part.chain);
      chain_ = part.chain;
      run_ = {site, nullptr, time, 0};
    }
    run_.time = time;
    run_.instructions += part.instructions;
  }
  if (passage.notable == 0) return;
  add_step({run_.first, site, time, run_.instructions});
  run_ = {};
  chain_ = nullptr;
}

}  // namespace hwtrace::analysis
