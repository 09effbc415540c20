// The Follower's way through the memo.

#include <algorithm>

#include "flow/lane.h"

namespace hwtrace::flow {

using pt::PacketKind;

// Takes the steps that the memo has, for as long as it has them.
template <Pace How>
class Follower::Stepper : public Lane {
 public:
  explicit Stepper(Follower& follower)
      : Lane(follower.enter_lane()),
        follower_(follower),
        index_(follower.memo_.index()),
        buffered_(follower.buffered_),
        deferred_(&follower.deferred_steps_[follower.deferred_count_]) {}

  // Takes one step or, unless it counts one, several. Returns false if it cannot go on.
  bool take_steps() { return closes(due()) ? take_closed_steps() : take_runs(); }

  // Returns the key that the memo lacked, if that is what stopped it.
  std::optional<StepKey> finish() const {
    if constexpr (defers) follower_.deferred_count_ = deferred_ - follower_.deferred_steps_.data();
    follower_.leave_lane(*this);
    follower_.buffered_ = buffered_;
    follower_.waits_ += waits_;
    return unknown_;
  }

 private:
  static constexpr bool counts = How <= Pace::count;
  static constexpr bool defers = How == Pace::count_deferring;
  static constexpr bool once = How == Pace::count_one;

  static constexpr unsigned narrow = StepKey::few;
  static constexpr unsigned wide = pt::max_outcomes;

  const Step& step() const { return index_.steps[last]; }

  bool closes(std::size_t count) const {
    const PacketKind last_kind = counts ? PacketKind::tip_pgd : PacketKind::tip;
    return __builtin_expect(count <= narrow, 1) &&
           __builtin_expect(token->kind >= PacketKind::tip && token->kind <= last_kind, 1);
  }

  // While it defers calls, no step has guards.
  auto test_for(const StepKey& wanted) const {
    if constexpr (defers) {
      return [wanted](const Step& step) { return step.key == wanted; };
    } else {
      return Lane::test_for(wanted);
    }
  }

  // To check a guess later is faster than to wait for a lookup now.
  std::size_t find_follower(const StepKey& wanted) {
    std::uint32_t& follower = index_.trails[last].follower;
    const auto fits = test_for(wanted);
    if (fits(index_.steps[follower])) [[likely]]
      return follower;
    ++waits_;
    return follower = index_.find(wanted, fits);
  }

  // Makes the step the last, and does all but move on.
  bool take(const StepKey& wanted, bool guesses) {
    if (!counts && buffered_ > buffer_size) return false;
    const std::size_t number =
        guesses ? find_follower(wanted) : index_.find(wanted, test_for(wanted));
    if (number == 0) [[unlikely]] {
      unknown_ = wanted;
      return false;
    }
    last = number;
    if constexpr (counts) {
      ++index_.counts[number];
    } else {
      buffer_items();
    }
    if constexpr (defers) {
      *deferred_++ = number;
    } else {
      change_stack(step(), follower_.memo_);
    }
    return true;
  }

  void buffer_items() {
    const auto items = follower_.memo_.items_of(last);
    std::size_t copied = 0;
    do {
      std::memcpy(&follower_.buffer_.items[buffered_ + copied], items.data() + copied,
                  Memo::item_copy_block * sizeof(Memo::Item));
      if constexpr (How == Pace::list_with_moments) buffer_moments(copied);
      copied += Memo::item_copy_block;
    } while (copied < items.size());
    buffered_ += items.size();
  }

  void buffer_moments(std::size_t first) {
    const auto now = static_cast<Moment>(outcome + (token - follower_.stretch_->tips()));
    auto moments =
        load<std::array<Moment, Memo::item_copy_block>>(follower_.memo_.moments_of(last) + first);
    for (Moment& moment : moments) moment += now;
    store(&follower_.moments_[buffered_ + first], moments);
  }

  // What follows a closed step comes from the packets, so the CPU can look up several at once.
  // Where their items must be copied too, guessing is faster still.
  bool take_closed_steps() {
    std::size_t count = due();
    do {
      const pt::Token packet = *token;
      const auto kind = static_cast<unsigned>(counts ? packet.kind : PacketKind::tip);
      if (!take(StepKey::closed(from, place, outcomes(count), kind, packet.value), !counts))
        return false;
      if (!step().goes_straight) [[unlikely]] {
        go_on_otherwise();
        return true;
      }
      outcome = packet.outcomes_before;
      from = packet.value;
      ++token;
      if (counts && packet.kind == PacketKind::tip_pgd) resume_after_disable();
      place = code;
      count = due();
    } while (!once && closes(count));
    return true;
  }

  // After a closed step that stops short of its packet, or may go to other code.
  void go_on_otherwise() {
    go_on_after(step());
    if (step().packets_used == 0) {
      ++waits_;
    } else {
      place = code = follower_.places_[from >> 63];
    }
  }

  // Tracing nearly always resumes right after a TIP.PGD, with its state restated, and that needs no
  // lookup.
  void resume_after_disable() {
    const pt::Token* next = token;
    if (next->kind != PacketKind::tip_pge) {
      if (next->kind == PacketKind::cbr && next->value == follower_.ratio_) ++next;
      if (next->kind == PacketKind::mode_exec && next->value == follower_.mode_) ++next;
    }
    from = next->kind == PacketKind::tip_pge && next->outcomes_before == outcome ? next->value
                                                                                 : no_address;
    if (from != no_address) token = next + 1;
    code = follower_.places_[from >> 63];
  }

  bool take_runs() {
    const bool widens = !once && (last != 0 ? step().widens : follower_.widens_);
    const std::size_t count = std::min<std::size_t>(due(), widens ? wide : narrow);
    if (count == 0 || !take_run(count)) return false;
    while (!once && step().widens && due() >= wide) {
      if (!take_run(wide)) return false;
      if (counts && from == step().key.from) take_repeats();
    }
    return true;
  }

  // In a tight loop a wide run often ends where it began, and the same outcomes come again.
  void take_repeats() {
    if (step().outcomes_used != wide || step().depth_change != 0 || step().guard_count != 0) return;
    const std::size_t repeats = batch->repeats_of(outcome - wide, due() / wide);
    index_.counts[last] += repeats;
    outcome += repeats * wide;
    if constexpr (defers) deferred_ = std::fill_n(deferred_, repeats, last);
  }

  bool take_run(std::size_t count) {
    if (!take(StepKey::run(from, place, outcomes(count)), !once)) return false;
    if (step().goes_straight) [[likely]] {
      outcome += step().outcomes_used;
      from = step().next;
      place = code;
    } else {
      go_on_after(step());
    }
    return true;
  }

  Follower& follower_;
  StepIndex index_;
  std::size_t buffered_;
  std::uint32_t* deferred_;
  std::size_t waits_ = 0;
  std::optional<StepKey> unknown_;
};

Lane Follower::enter_lane() {
  Lane lane{cursor_.batch, cursor_.token,      cursor_.outcome, ip_,
            place(),       places_[ip_ >> 63], &returns_,       returns_.size};
  if (need_ == Need::return_address)
    lane.from = StepKey::return_from(returning_, *returns_.above(--lane.depth));
  return lane;
}

void Follower::leave_lane(const Lane& lane) {
  last_step_ = lane.last;
  if (lane.last == 0) return;
  const Step& step = memo_.index().steps[lane.last];
  const bool returns = step.need == Need::return_address;
  widens_ = step.widens;
  cursor_ = {lane.batch, lane.token, static_cast<std::uint32_t>(lane.outcome)};
  const StepTrail& trail = memo_.index().trails[lane.last];
  returning_ = trail.next_node;
  ip_ = returns ? graph_.extent(returning_).start : lane.from;
  need_ = step.need == Need::enable ? Need::nothing : step.need;
  returns_.size = lane.depth + (returns ? 1 : 0);
  // The memo counts the cut after a disable. A step without hops enables tracing, or is followed
  // by a branch before anything can cut in.
  last_hop_ = step.need != Need::enable ? trail.last_hop : no_hop;
  walker_.note_node(ip_, trail.next_node);
}

[[gnu::noinline]] void Follower::stack_deferred_steps() {
  Lane lane{.returns = &returns_, .depth = returns_.size};
  for (const std::uint32_t& taken :
       std::span(deferred_steps_).first(std::exchange(deferred_count_, 0))) {
    for (const std::uint32_t step :
         taken < PhraseBook::mark ? std::span(&taken, 1) : memo_.phrases().steps_of(taken))
      lane.change_stack(memo_.index().steps[step], memo_);
  }
  returns_.size = lane.depth;
  has_stacked_ = true;
}

template <Pace How>
HWTRACE_HOT_LOOP std::optional<StepKey> Follower::take_known_steps_at() {
  Stepper<How> stepper(*this);
  while (stepper.take_steps()) {
  }
  return stepper.finish();
}

inline std::optional<StepKey> Follower::take_known_steps() {
  if (output_ == Output::counts) {
    return defers_calls_ ? take_known_steps_at<Pace::count_deferring>()
                         : take_known_steps_at<Pace::count>();
  }
  return stretch_ == nullptr ? take_known_steps_at<Pace::list>()
                             : take_known_steps_at<Pace::list_with_moments>();
}

void Follower::take_steps() {
  while (memo_.is_useful()) {
    if (memo_.is_untidy() || deferred_count_ > most_deferred_steps) stack_deferred_steps();
    if (memo_.is_untidy()) memo_.tidy();
    const std::optional<StepKey> unknown = take_known_steps();
    if (unknown) {
      if (!learn(*unknown)) return;
    } else if (buffered_ > buffer_size) {
      flush();
    } else {
      return;
    }
  }
}

std::size_t Follower::take_phrases(Bytes trace) {
  if (deferred_count_ > most_deferred_steps) stack_deferred_steps();
  trace = trace.first(std::min(trace.size(), pt::Batch::max_bytes));
  const PhraseBook::Reader end =
      memo_.phrases().read({trace, ip_, &deferred_steps_[deferred_count_]}, both_places_);
  const std::size_t size = trace.size() - end.ahead.size();
  if (size == 0) return 0;
  deferred_count_ = end.taken - deferred_steps_.data();
  jump_to(end.ip);
  last_hop_ = memo_.phrases()[end.taken[-1]].last_hop;
  note_trace_bytes(size);
  return size;
}

bool Follower::learn_phrase(Bytes trace, std::size_t size) {
  Phrase phrase{load<Phrase::Words>(trace.data()), ip_, both_places_};
  const std::size_t first = deferred_count_;
  has_stacked_ = false;
  take_steps();
  phrase.next = ip_;
  phrase.last_hop = last_hop_;
  if (has_stacked_ || cursor_.token->kind != PacketKind::pad || cursor_.outcomes_due() != 0)
    return false;
  memo_.add_phrase(phrase, size,
                   std::span(deferred_steps_).subspan(first, deferred_count_ - first));
  return true;
}

const pt::Token* Follower::take_steps(const StampedStretch& stretch) {
  if (!std::exchange(keeps_moments_, true)) choose_code();
  flush();
  stretch_ = &stretch;
  cursor_.token = stretch.tips();
  take_steps();
  flush();
  stretch_ = nullptr;
  return cursor_.token;
}

[[gnu::flatten]] bool Follower::take_step() {
  for (;;) {
    Stepper<Pace::count_one> stepper(*this);
    const bool took = stepper.take_steps();
    const std::optional<StepKey> unknown = stepper.finish();
    if (!unknown || memo_.is_untidy() || !learn(*unknown)) return took;
  }
}

}  // namespace hwtrace::flow
