#include "analysis/history.h"

#include <algorithm>
#include <utility>

#include "analysis/code.h"

namespace hwtrace::analysis {
namespace {

constexpr std::size_t hops_kept = 512;

std::vector<ThreadHistory::Frame> frames_of(const Stack& stack) {
  std::vector<ThreadHistory::Frame> frames;
  frames.reserve(stack.calls.size());
  for (const Call& call : stack.calls) frames.push_back({call});
  for (const Frame& frame : stack.frames) {
    if (frame.call == 0) continue;
    Place& place = frames[frame.call - 1].place;
    if (frame.entered_from != nullptr) {
      place = exit_of(frame.entered_from);
    } else if (frame.return_address != no_address) {
      const image::AddressSpace& space = stack.thread->context->space_of(frame.return_address);
      place = {frame.return_address,
               space.find(frame.return_address, stack.calls[frame.call].start.now).mapping};
    }
  }
  return frames;
}

template <typename T>
void keep_last(std::vector<T>& items, std::size_t count) {
  items.erase(items.begin(), items.end() - std::min(items.size(), count));
}

}  // namespace

void Historian::on_enter(const Stack& stack, Call& call) {
  if ((call.flags & entry_unseen) != 0 || calls_kept_ == 0) return;
  auto& calls = entry_for(threads, stack.thread->id).calls;
  const auto depth = static_cast<std::uint32_t>(stack.calls.size() - 1);
  if (!calls.empty() && calls.back().depth == depth &&
      calls.back().call.function == call.function &&
      (call.caller == nullptr || (calls.back().call.caller != nullptr &&
                                  calls.back().call.caller->last() == call.caller->last()))) {
    ++calls.back().repeats;
    return;
  }
  if (calls.size() == calls_kept_) calls.pop_front();
  calls.push_back({call, depth});
}

void Historian::keep_sites(SiteKeeper& keeper) {
  for (ThreadHistory& thread : threads) {
    for (ThreadHistory::Frame& frame : thread.lost_stack) keeper.keep(frame.call.caller);
    for (ThreadHistory::RecentCall& recent : thread.calls) keeper.keep(recent.call.caller);
  }
}

void Historian::on_gap(const Stack& stack, const Event& /*gap*/) {
  if (!stack.calls.empty()) entry_for(threads, stack.thread->id).lost_stack = frames_of(stack);
}

void Historian::on_thread_end(const Stack& stack) {
  ThreadHistory& history = entry_for(threads, stack.thread->id);
  // A jump to where there is no code ends a trace with a gap.
  history.stack = stack.calls.empty() ? std::exchange(history.lost_stack, {}) : frames_of(stack);
  if (!history.stack.empty() && history.stack[0].call.function->module != nullptr)
    history.lost_stack.clear();
  history.context =
      stack.progress.instructions != 0 || !history.stack.empty() ? stack.thread->context : nullptr;
  history.end = stack.progress.now;
  history.elapsed = stack.progress.elapsed;
}

flow::Sink& TailKeeper::wrap(flow::Sink& next, std::size_t piece) {
  next_ = &next;
  piece_ = piece;
  return *this;
}

TailKeeper::Tail& TailKeeper::tail() {
  std::vector<Tail>& tails = *current_;
  if (!tails.empty() && tails.back().piece == piece_) return tails.back();
  std::size_t needed = 0;
  for (std::size_t hops = 0; needed < tails.size() && hops < hops_kept;)
    hops += tails.rbegin()[needed++].hops.size() + 1;
  keep_last(tails, needed + 1);
  return tails.emplace_back(Tail{piece_});
}

void TailKeeper::on_context(const flow::Context& context, Nanoseconds time) {
  current_ = &tails_[thread_key(context)];
  next_->on_context(context, time);
}

void TailKeeper::on_hops(std::span<const flow::Hop* const> hops, Nanoseconds time) {
  if (hops.empty()) return;
  Tail& own = tail();
  if (own.hops.size() > 2 * hops_kept) keep_last(own.hops, hops_kept);
  own.hops.insert(own.hops.end(), hops.end() - std::min(hops.size(), hops_kept), hops.end());
  own.event.reset();
  next_->on_hops(hops, time);
}

void TailKeeper::on_event(const Event& event) {
  const bool interrupts = event.kind == EventKind::async_disabled ||
                          event.kind == EventKind::async_branch || event.kind == EventKind::gap;
  if (interrupts && !tail().event) tail().event = event;
  next_->on_event(event);
}

void TailKeeper::forget_blocks() {
  auto copies = std::make_unique<flow::BlockStore>();
  for (auto& [thread, tails] : tails_) {
    for (Tail& each : tails) {
      keep_last(each.hops, hops_kept);
      for (const flow::Hop*& hop : each.hops) {
        const flow::Block& block = *hop->block;
        hop = copies->new_hop(
            copies->new_block(block.start, sizes_of(block), block.kind, block.isa, block.mapping),
            hop->target, hop->taken);
      }
    }
  }
  copies_ = std::move(copies);
  next_->forget_blocks();
}

void TailKeeper::join(std::span<const TailKeeper> keepers, ThreadHistory& history) {
  std::map<std::size_t, const Tail*> by_piece;
  for (const TailKeeper& keeper : keepers) {
    const auto tails = keeper.tails_.find(thread_key(*history.context));
    if (tails == keeper.tails_.end()) continue;
    for (const Tail& each : tails->second) by_piece[each.piece] = &each;
  }
  for (const auto& [piece, each] : by_piece) {
    history.hops.append_range(each->hops);
    if (!each->hops.empty() || !history.last_event) history.last_event = each->event;
  }
  keep_last(history.hops, hops_kept);
}

}  // namespace hwtrace::analysis
