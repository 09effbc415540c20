#pragma once

#include "analysis/stack_tracker.h"
#include "analysis/steps.h"
#include "api/decoding.h"
#include "hwtrace/answers.h"

namespace hwtrace {

// Passes over the stacks of a query. Threads decode and make steps side by side, and take turns
// to track them. Functions, and the sites that a listener keeps, live as long as this does.
class StackPasses {
 public:
  // For a pass that has more to do for each piece.
  struct Hooks {
    std::vector<Turns*> turns;
    // Gives a sink that sees the flow first, and passes it on to `next`.
    std::function<flow::Sink&(flow::Sink& next, std::size_t piece, unsigned worker)> wrap;
    // After each batch of steps, still in turn. Batches are the same in each pass.
    std::function<void(unsigned worker, bool ends_piece)> after_batch;
    // Once the turn has passed on.
    std::function<void(unsigned worker)> after_piece;
  };

  StackPasses(const Trace& trace, const Query& query, const StackOptions& options,
              flow::Order order = flow::Order::by_time, unsigned expected_passes = 1);

  // Returns false if the stacks lacked outer frames that the next pass will have.
  bool run(analysis::StackListener& listener, const Hooks& hooks);
  bool run(analysis::StackListener& listener) { return run(listener, Hooks()); }

  // Runs the only one or two passes, each with a new listener from `make`, and returns the last.
  template <typename Make>
  auto run_until_whole(Make make) {
    for (;;) {
      auto listener = make();
      if (!run(*listener)) continue;
      decoding_.drop_decoders();
      return listener;
    }
  }

  Decoding& decoding() { return decoding_; }
  analysis::FunctionTable& functions() { return functions_; }
  const analysis::Roots& roots() const { return roots_; }
  const Findings& findings() const { return findings_; }
  bool has_coroutines() const { return has_coroutines_; }

 private:
  Decoding decoding_;
  analysis::FunctionTable functions_;
  analysis::Births births_;
  std::deque<analysis::StepMaker> makers_;
  std::unique_ptr<analysis::SiteKeeper> kept_sites_;
  analysis::Roots roots_;
  unsigned passes_ = 0;
  unsigned expected_passes_;
  Findings findings_;
  bool has_coroutines_ = false;
};

// Tells the reader of times when they are not those of an untraced run.
void add_timing_notes(const Trace& trace, Findings& findings);

}  // namespace hwtrace
