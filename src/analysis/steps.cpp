#include "analysis/steps.h"

#include <algorithm>
#include <bit>

#include "analysis/code.h"

namespace hwtrace::analysis {
namespace {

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
  take_({{steps_, step_count_}, asides_}, is_last);
  step_count_ = 0;
  asides_.resize(1);
}

void StepMaker::add_step(const Step& step) {
  steps_[step_count_] = step;
  if (++step_count_ == batch_size_) flush();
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
  block_sites_.clear();
  stretches_.clear();
  inlined_runs_.clear();
}

StepMaker::Stretch StepMaker::stretch_of(const flow::Hop& hop) {
  Stretch& stretch = entry_for(stretches_, hop.id);
  if (stretch.instructions != 0) [[likely]]
    return stretch;
  const flow::Block& block = *hop.block;
  const Site*& site = entry_for(block_sites_, block.id);
  if (site == nullptr) site = &sites_.emplace_back(site_maker_.site_of(block));
  return stretch = {block.id, site_maker_.is_notable(*site, hop), block.instruction_count};
}

std::size_t StepMaker::summarise(std::span<const flow::Hop* const> hops, flow::Summary* to) {
  std::size_t count = 0;
  Stretch open{.notable = 1};
  for (const flow::Hop* hop : hops) {
    const Stretch next = stretch_of(*hop);
    if (open.notable + next.notable == 0) {
      open.instructions += next.instructions;
    } else {
      open = next;
      ++count;
    }
    to[count - 1] = std::bit_cast<flow::Summary>(open);
  }
  return count;
}

void StepMaker::on_hops(std::span<const flow::Hop* const> hops, Nanoseconds time) {
  if (inlined_) {
    for (const flow::Hop* hop : hops) add_inlined_hop(*hop, time);
    return;
  }
  std::array<flow::Summary, 256> summaries;
  while (!hops.empty()) {
    const std::size_t count = std::min(hops.size(), summaries.size());
    on_summaries({summaries.data(), summarise(hops.first(count), summaries.data())}, time);
    hops = hops.subspan(count);
  }
}

void StepMaker::on_summaries(std::span<const flow::Summary> summaries, Nanoseconds time) {
  while (!summaries.empty()) {
    const std::size_t count = std::min(summaries.size(), batch_size_ - step_count_);
    add_stretches(summaries.first(count), time);
    summaries = summaries.subspan(count);
    if (step_count_ == batch_size_) flush();
  }
}

// Which are notable is hard to predict, so each one writes a step and only those keep it.
void StepMaker::add_stretches(std::span<const flow::Summary> summaries, Nanoseconds time) {
  Step* step = steps_ + step_count_;
  const Site* first = run_.first;
  std::uint64_t instructions = run_.instructions;
  const Site* const* sites = block_sites_.data();
  for (const flow::Summary summary : summaries) {
    const auto stretch = std::bit_cast<Stretch>(summary);
    const Site* site = sites[stretch.block];
    const std::uint64_t goes_on = std::uint64_t{stretch.notable} - 1;
    first = first == nullptr ? site : first;
    instructions += stretch.instructions;
    *step = {first, site, time, instructions};
    step += stretch.notable;
    first = reinterpret_cast<const Site*>(reinterpret_cast<std::uintptr_t>(first) & goes_on);
    instructions &= goes_on;
  }
  step_count_ = static_cast<std::size_t>(step - steps_);
  run_ = {first, nullptr, time, instructions};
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
  const Stretch stretch = stretch_of(hop);
  const Site* site = block_sites_[stretch.block];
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
  if (stretch.notable == 0) return;
  add_step({run_.first, site, time, run_.instructions});
  run_ = {};
  chain_ = nullptr;
}

}  // namespace hwtrace::analysis
