#pragma once

#include <functional>
#include <memory>
#include <set>
#include <vector>

#include "analysis/call_matcher.h"
#include "analysis/site_store.h"

namespace hwtrace::analysis {

// For one Decoder. What its steps point to lives as long as it does, but for forgotten sites.
class StepMaker final : public flow::Sink, flow::Summariser {
 public:
  using Take = std::function<void(Steps steps, bool is_last)>;

  StepMaker(FunctionTable& functions, bool inlined, std::size_t batch_size);

  // Until finish(), it gives `take` each full batch. Batches depend on the piece alone.
  void start(Take take);
  void finish();
  // Null, or the sites of the steps before this piece, which it needs no longer.
  std::unique_ptr<SiteTable> take_forgotten_sites() { return std::move(forgotten_sites_); }

  void on_context(const flow::Context& context, Nanoseconds time) override;
  void on_hops(std::span<const flow::Hop* const> hops, Nanoseconds time) override;
  void on_event(const Event& event) override;
  void forget_blocks() override;
  flow::Summariser* summariser() override { return inlined_ ? nullptr : this; }
  void on_summaries(std::span<const flow::Summary> summaries, Nanoseconds time) override;
  void on_timed_summaries(std::span<const flow::Summary> summaries,
                          const Nanoseconds* times) override;

 private:
  // What it keeps of a hop.
  struct Passage {
    std::uint32_t block = 0;
    std::uint32_t notable : 1 = 0;
    std::uint32_t instructions : 31 = 0;
  };
  // Instructions that began in the block `first`. If they are notable, they ended with `last`.
  struct Stretch {
    std::uint32_t first = 0;
    std::uint32_t last = 0;
    std::uint32_t instructions = 0;
    bool notable = false;

    // The numbers of the two blocks are nearly always close.
    bool fits_summary() const;
    flow::Summary summary() const;
  };
  struct InlinedRun {
    const InlineChain* chain = nullptr;
    std::uint32_t instructions = 0;
  };

  std::size_t summarise(std::span<const flow::Hop* const> hops, flow::Summary* to,
                        std::uint16_t* last_hops) override;
  Passage passage_of(const flow::Hop& hop);
  Passage learn(const flow::Hop& hop);
  Stretch stretch_of(const flow::Hop* hop);
  static Stretch stretch_of(flow::Summary summary);
  template <typename Item, typename NextTime>
  void add_stretches(std::span<const Item> items, NextTime next_time);
  void add_inlined_hop(const flow::Hop& hop, Nanoseconds time);
  const std::vector<InlinedRun>& inlined_runs_of(const flow::Block& block);
  void add_step(const Step& step);
  void add_aside(const Aside& aside);
  void close_run();
  void flush(bool is_last = false);

  FunctionTable& functions_;
  bool inlined_;
  std::size_t batch_size_;
  Take take_;

  SiteMaker site_maker_{functions_};
  std::unique_ptr<SiteTable> sites_ = std::make_unique<SiteTable>();
  std::unique_ptr<SiteTable> forgotten_sites_;
  std::vector<Passage> passages_;  // by Hop::id
  std::set<InlineChain> chains_;
  std::vector<std::vector<InlinedRun>> inlined_runs_;  // by Block::id

  std::unique_ptr<std::byte[]> storage_;  // left untouched until it is needed
  Step* steps_;
  Step* next_step_ = steps_;
  std::size_t room_ = batch_size_;  // for steps as they are before folding
  std::vector<Aside> asides_ = {Aside()};
  CallMatcher matcher_{steps_, batch_size_, asides_};
  Step run_;  // so far
  const InlineChain* chain_ = nullptr;
};

}  // namespace hwtrace::analysis
