#include "flow/follower.h"

#include <algorithm>
#include <cstring>
#include <numeric>

namespace hwtrace::flow {

namespace {

constexpr unsigned variant_shift = 10;  // in a Place
constexpr unsigned version_shift = variant_shift + 4;
constexpr unsigned place_end_bit = 63 - StepKey::few;

}  // namespace

Follower::Follower(PtKnowledge& knowledge, const pt::TraceConfig& config, Sink& sink, bool counting)
    : knowledge_(knowledge),
      hops_(knowledge.hops()),
      graph_(knowledge.graph()),
      memo_(knowledge.memo()),
      config_(config),
      walker_(config, hops_, graph_),
      defers_calls_(counting),
      sink_(&sink),
      summariser_(sink.summariser()),
      output_(counting                 ? Output::counts
              : summariser_ != nullptr ? Output::summaries
                                       : Output::hops) {}

void Follower::set_sink(Sink* sink) {
  flush();
  sink_ = sink;
  last_hop_ = no_hop;
}

void Follower::give_hops_to(Sink& sink) {
  set_sink(&sink);
  output_ = Output::hops;
  choose_code();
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

void Follower::restore_code() {
  for (const Address half : {Address{0}, ~Address{0}}) {
    CodeCache& code = walker_.code_of(half);
    code.move_to(std::max(code_time_, time_));
    if (code.version() != places_[half >> 63] >> version_shift) return choose_code();
  }
}

void Follower::choose_code() {
  CodeCache& user = knowledge_.code(*context_->user, isa_);
  CodeCache& kernel = knowledge_.code(*context_->kernel, isa_);
  user.move_to(std::max(code_time_, time_));
  kernel.move_to(std::max(code_time_, time_));
  walker_.set_code(user, kernel);

  // Steps differ with these settings, and one memo serves all streams. Only counts defer calls, and
  // only lists keep moments.
  const Place variant = static_cast<Place>(output_) << 2 |
                        (keeps_moments_ || defers_calls_ ? 2 : 0) |
                        (config_.return_compression ? 1 : 0);
  const auto place_in = [&](const CodeCache& code) {
    return Place{code.version()} << version_shift | variant << variant_shift;
  };
  places_ = {place_in(user), place_in(kernel)};
  both_places_ = places_[0] >> variant_shift | Place{kernel.version()}
                                                   << (place_end_bit - variant_shift);
}

const PtBlock* Follower::block_at(Address address) const {
  const NodeId node = walker_.code_of(address).node_at(address);
  return node != no_node ? &graph_.block(node) : nullptr;
}

void Follower::report(Event event) {
  if (breaks_flow(event.kind)) cut_last_hop();
  flush();
  event.time = time_;
  if (sink_ != nullptr) sink_->on_event(event);
}

void Follower::flush() {
  const std::size_t count = std::exchange(buffered_, 0);
  if (count == 0 || sink_ == nullptr) return;
  if (stretch_ != nullptr) return give_with_times(count);
  if (output_ == Output::summaries)
    return sink_->on_summaries({buffer_.items.data(), count}, time_);
  sink_->on_hops({buffer_.hops.data(), count}, time_);
}

void Follower::give_with_times(std::size_t count) {
  std::array<Nanoseconds, buffer_room + 1> times;
  for (std::size_t i = 0; i < count; ++i) times[i] = stretch_->time_at(moments_[i]);
  if (output_ == Output::summaries)
    return sink_->on_timed_summaries({buffer_.items.data(), count}, times.data());
  times[count] = end_of_time;
  for (std::size_t first = 0, end = 0; first < count; first = end) {
    while (times[++end] == times[first]) {
    }
    sink_->on_hops({&buffer_.hops[first], end - first}, times[first]);
  }
}

void Follower::cut(HopId hop) {
  if (hop != no_hop) hops_.cut(hop, 1);
}

void Follower::cut_last_hop() {
  const HopId hop = release_last_hop();
  if (output_ == Output::counts) cut(hop);
}

std::size_t Follower::list_items(std::span<const HopId> hops, Memo::Item* to,
                                 std::uint16_t* last_hops) {
  std::array<const Hop*, Memo::max_step_hops> found;
  std::ranges::transform(hops, found.begin(), [&](HopId hop) {
    __builtin_prefetch(&hops_[hop]);
    return &hops_[hop];
  });
  if (output_ == Output::summaries)
    return summariser_->summarise({found.data(), hops.size()}, to, last_hops);
  static_assert(sizeof(void*) == sizeof(Memo::Item));
  std::memcpy(to, &found, hops.size() * sizeof(Memo::Item));
  std::iota(last_hops, last_hops + hops.size(), 0);
  return hops.size();
}

void Follower::jump_to(Address address) {
  ip_ = address;
  need_ = Need::nothing;
  widens_ = false;
}

Failure Follower::take(const Walk& walk) {
  if (output_ != Output::counts) {
    for (std::span<const HopId> left = walk.hops; !left.empty();) {
      const std::size_t count = std::min(left.size(), Memo::max_step_hops);
      if (buffered_ > buffer_size) flush();
      buffered_ += list_items(left.first(count), &buffer_.items[buffered_], moments_.data());
      left = left.subspan(count);
    }
  } else {
    for (const HopId hop : walk.hops) hops_.count(hop, 1);
  }
  if (!walk.hops.empty()) last_hop_ = walk.hops.back();
  if (walk.returns != 0 || walk.pops || !walk.calls.empty()) {
    stack_deferred_steps();
    returns_.apply(walk.returns + walk.pops, walk.calls);
  }
  cursor_.outcome += walk.outcomes_used;
  jump_to(walk.next);
  need_ = walk.need;
  returning_ = walk.node;
  if (need_ == Need::return_address && std::exchange(defers_calls_, false)) {
    stack_deferred_steps();
    choose_code();
  }
  return {walk.failure, walk.next};
}

std::uint64_t Follower::instructions_of(const Walk& walk) const {
  std::uint64_t instructions = 0;
  for (const HopId hop : walk.hops) instructions += hops_[hop].block->instruction_count;
  return instructions;
}

Walker* Follower::begin_outcomes() {
  if (need_ == Need::deferred_tip || (need_ == Need::return_address && returns_.size == 0))
    return nullptr;
  has_begun_outcomes_ = true;
  const unsigned count = std::min(cursor_.outcomes_due(), pt::max_outcomes);
  return &walker_.start(ip_, returns_.last(defers_calls_ ? 0 : ReturnStack::crowded))
              .expect(cursor_.batch->outcomes_at(cursor_.outcome, count));
}

Failure Follower::take_outcomes() {
  if (!has_begun_outcomes_ && begin_outcomes() == nullptr) {
    take(walk().by_tip(no_address));
    return {GapReason::unknown_return, last_hop().block->last};
  }
  has_begun_outcomes_ = false;
  const Walk& walked = walker_.use_outcomes();
  waits_ += walked.outcomes_used;
  return take(walked);
}

}  // namespace hwtrace::flow
