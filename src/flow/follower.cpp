#include "flow/follower.h"

#include <algorithm>

namespace hwtrace::flow {

void Follower::set_output(Sink& sink, bool counting) {
  flush();
  sink_ = &sink;
  counting_ = counting;
  if (context_ != nullptr) choose_code();
  last_hop_ = nullptr;
}

void Follower::set_time(Nanoseconds time) {
  if (time != time_) flush();
  time_ = time;
}

Nanoseconds Follower::set_context(const Context& context, Nanoseconds time) {
  context_ = &context;
  code_time_ = time;
  choose_code();
  return std::min(walker_.code_of(0).next_change(), walker_.code_of(~Address{0}).next_change());
}

void Follower::set_mode(std::uint64_t mode) {
  mode_ = mode;
  if (std::exchange(isa_, pt::isa_of(mode)) != pt::isa_of(mode)) choose_code();
}

void Follower::choose_code() {
  CodeCache& user = knowledge_.code(*context_->user, isa_);
  CodeCache& kernel = knowledge_.code(*context_->kernel, isa_);
  user.move_to(std::max(code_time_, time_));
  kernel.move_to(std::max(code_time_, time_));
  walker_.set_code(user, kernel);
  way_in_ = nullptr;
  // Steps differ with these settings, and one memo serves all streams.
  const std::uint32_t variant = (config_.return_compression ? 1 : 0) | (counting_ ? 2 : 0);
  code_tags_ = {StepKey::code_tag(user.version() << 2 | variant),
                StepKey::code_tag(kernel.version() << 2 | variant)};
  last_step_ = nullptr;
}

void Follower::report(Event event) {
  if (breaks_flow(event.kind)) cut_last_hop();
  flush();
  event.time = time_;
  sink_->on_event(event);
}

void Follower::flush() {
  if (buffered_ != 0) sink_->on_hops({buffer_.data(), std::exchange(buffered_, 0)}, time_);
}

void Follower::cut_last_hop() {
  last_step_ = nullptr;
  if (PtHop* hop = release_last_hop(); hop != nullptr && counting_) ++hop->cuts;
}

void Follower::jump_to(Address address) {
  ip_ = address;
  need_ = Need::nothing;
  width_ = 0;
  last_step_ = nullptr;
}

Failure Follower::take(const Walk& walk) {
  if (counting_) {
    for (PtHop* hop : walk.hops) memo_.count(*hop, 1);
  } else {
    for (PtHop* hop : walk.hops) {
      if (buffered_ > hop_buffer_size) flush();
      buffer_[buffered_++] = hop;
    }
  }
  if (!walk.hops.empty()) way_in_ = last_hop_ = walk.hops.back();
  returns_.apply(walk.calls, walk.pops);
  cursor_.outcome += walk.outcomes_used;
  jump_to(walk.next);
  need_ = walk.need;
  return {walk.failure, walk.next};
}

Failure Follower::take_outcomes() {
  Address return_address = no_address;
  if (need_ == Need::return_address) {
    if (returns_.size == 0) {
      take(walk().by_tip(no_address));
      return {GapReason::unknown_return, last_hop_->block->last};
    }
    return_address = returns_.top_at(returns_.size--);
  }
  const unsigned count = std::min(cursor_.outcomes_due(), pt::max_outcomes);
  return take(walk(return_address).by_outcomes(cursor_.batch->outcomes_at(cursor_.outcome, count)));
}

}  // namespace hwtrace::flow
