#pragma once

#include <deque>
#include <map>

#include "analysis/stack_tracker.h"
#include "flow/block_store.h"

namespace hwtrace::analysis {

// How one thread ended.
struct ThreadHistory {
  struct Frame {
    Call call;
    Place place;  // where it called, or was interrupted; unknown for the innermost
  };
  struct RecentCall {
    Call call;
    std::uint32_t depth = 0;
    std::uint64_t repeats = 1;
  };

  const flow::Context* context = nullptr;
  Nanoseconds end = 0;
  Nanoseconds elapsed = 0;
  std::vector<Frame> stack;       // outermost first
  std::vector<Frame> lost_stack;  // as it was before the last gap
  std::deque<RecentCall> calls;
  std::vector<const flow::Hop*> hops;  // the last ones, oldest first
  std::optional<Event> last_event;     // an interruption or a gap after them
};

class Historian final : public StackListener {
 public:
  explicit Historian(std::size_t calls_kept) : calls_kept_(calls_kept) {}

  void on_enter(const Stack& stack, Call& call) override;
  void on_leave(const Stack& /*stack*/, const Call& /*call*/, Ending /*ending*/) override {}
  void on_gap(const Stack& stack, const Event& gap) override;
  void on_thread_end(const Stack& stack) override;
  void keep_sites(SiteKeeper& keeper) override;

  // By Thread::id. Those that ran nothing have no context.
  std::vector<ThreadHistory> threads;

 private:
  std::size_t calls_kept_;
};

// Passes a flow on, and keeps the last hops of each thread. One for each Decoder.
class TailKeeper final : public flow::Sink {
 public:
  flow::Sink& wrap(flow::Sink& next, std::size_t piece);

  void on_context(const flow::Context& context, Nanoseconds time) override;
  void on_hops(std::span<const flow::Hop* const> hops, Nanoseconds time) override;
  void on_event(const Event& event) override;
  void forget_blocks() override;

  static void join(std::span<const TailKeeper> keepers, ThreadHistory& history);

 private:
  // Of one thread in one piece.
  struct Tail {
    std::size_t piece = 0;
    std::vector<const flow::Hop*> hops;
    std::optional<Event> event;
  };

  Tail& tail();

  std::unique_ptr<flow::BlockStore> copies_;  // of the hops that the decoder has forgotten
  flow::Sink* next_ = nullptr;
  std::size_t piece_ = 0;
  std::map<ThreadKey, std::vector<Tail>> tails_;
  std::vector<Tail>* current_ = nullptr;
};

}  // namespace hwtrace::analysis
