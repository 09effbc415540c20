#include "analysis/steps.h"

#include <algorithm>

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

[[gnu::noinline]] StepMaker::HopFacts StepMaker::learn(const flow::Hop& hop) {
  const Site*& site = entry_for(block_sites_, hop.block->id);
  if (site == nullptr) site = &sites_.emplace_back(site_of(*hop.block, functions_));
  return entry_for(facts_, hop.id) = {site, hop.block->instruction_count, is_notable(*site, hop)};
}

void StepMaker::on_hops(std::span<const flow::Hop* const> hops, Nanoseconds time) {
  if (inlined_) {
    for (const flow::Hop* hop : hops) add_inlined_hop(*hop, time);
    return;
  }
  while (!hops.empty()) {
    const std::size_t count = std::min(hops.size(), batch_size_ - step_count_);
    add_hops(hops.first(count), time);
    hops = hops.subspan(count);
    if (step_count_ == batch_size_) flush();
  }
}

// Which hops are notable is hard to predict, so each one writes a step and only those keep it.
void StepMaker::add_hops(std::span<const flow::Hop* const> hops, Nanoseconds time) {
  Step* step = steps_ + step_count_;
  const Site* first = run_.first;
  std::uint64_t instructions = run_.instructions;
  std::span<const HopFacts> known = facts_;
  for (const flow::Hop* hop : hops) {
    if (hop->id >= known.size() || known[hop->id].site == nullptr) [[unlikely]] {
      learn(*hop);
      known = facts_;
    }
    const HopFacts facts = known[hop->id];
    const std::uint64_t goes_on = std::uint64_t{facts.notable} - 1;
    first = first == nullptr ? facts.site : first;
    instructions += facts.instructions;
    *step = {first, facts.site, time, instructions};
    step += facts.notable;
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
  const bool is_known = hop.id < facts_.size() && facts_[hop.id].site != nullptr;
  const HopFacts facts = is_known ? facts_[hop.id] : learn(hop);
  if (run_.first == nullptr) run_ = {facts.site, nullptr, time, 0};
  for (const InlinedRun& part : inlined_runs_of(*hop.block)) {
    if (part.chain != chain_ && !facts.site->is_stub) {
      add_aside(part.chain);
      chain_ = part.chain;
      run_ = {facts.site, nullptr, time, 0};
    }
    run_.time = time;
    run_.instructions += part.instructions;
  }
  if (facts.notable == 0) return;
  add_step({run_.first, facts.site, time, run_.instructions});
  run_ = {};
  chain_ = nullptr;
}

}  // namespace hwtrace::analysis
