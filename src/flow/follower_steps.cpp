// The Follower's way through the memo.

#include <algorithm>
#include <cstring>

#include "flow/follower.h"

// Shifts by a variable count are a good part of the hot loops, and cheaper with BMI2. A resolver
// runs before ThreadSanitizer is ready, and Clang cannot clone a template.
#if defined(__x86_64__) && !defined(__clang__) && !defined(__SANITIZE_THREAD__)
#define HWTRACE_HOT_LOOP __attribute__((flatten, target_clones("default", "arch=x86-64-v3")))
#else
#define HWTRACE_HOT_LOOP __attribute__((flatten))
#endif

namespace hwtrace::flow {
namespace {

using pt::PacketKind;

// How many outcomes one step looks up. More go faster where the code repeats itself, but make
// ever new keys where it does not, so each place narrows its runs as its steps pile up.
constexpr unsigned width_after_jump = 12;
constexpr unsigned wide = pt::max_outcomes;
constexpr unsigned medium = 16;
constexpr unsigned narrow = 8;
constexpr unsigned wide_variety = 256;
constexpr unsigned medium_variety = 8192;
// For a key much wider than the walk that it stands for.
constexpr unsigned waste_charge = 16;

std::uint8_t width_at(const PtBlock* block) {
  if (block == nullptr || block->variety < wide_variety) return wide;
  return block->variety < medium_variety ? medium : narrow;
}

}  // namespace

// A Follower's state for the time of a hot loop, where it can live in registers.
class Follower::Lane {
 public:
  explicit Lane(Follower& follower)
      : follower_(follower),
        batch_(*follower.cursor_.batch),
        token_(follower.cursor_.token),
        outcome_(follower.cursor_.outcome),
        ip_(follower.ip_),
        width_(follower.width_ != 0 ? follower.width_ : width_after_jump),
        need_(follower.need_),
        depth_(follower.returns_.size),
        buffered_(follower.buffered_),
        last_(follower.last_step_) {}

  // Takes some of the steps that the memo has, and returns false if it cannot go on.
  template <bool Counting>
  bool take_steps(const StepIndex& index) {
    if (need_ == Need::deferred_tip) return false;
    if (need_ == Need::return_address) {
      return last_ != nullptr && last_->closed ? take_closed_steps<Counting>(index)
                                               : take_return<Counting>(index);
    }
    return closes<Counting>() ? take_closed_steps<Counting>(index) : take_runs<Counting>(index);
  }

  // The key that the memo lacked, if that is what stopped the lane.
  const std::optional<StepKey>& unknown() const { return unknown_; }

  void finish() const {
    if (last_ == nullptr) return;
    Follower& to = follower_;
    to.cursor_ = {&batch_, token_, static_cast<std::uint32_t>(outcome_)};
    to.ip_ = ip_;
    to.width_ = width_;
    to.need_ = need_;
    to.returns_.size = depth_;
    to.buffered_ = buffered_;
    to.last_step_ = last_;
    // The memo counts the cut after a disable. A step without hops enables tracing, or is followed
    // by a branch before anything can cut in.
    const bool cuttable = last_->hop_count != 0 && last_->need != Need::enable;
    to.way_in_ = to.last_hop_ = cuttable ? to.memo_.hops_of(*last_).back() : nullptr;
  }

 private:
  std::size_t due() const { return token_->outcomes_before - outcome_; }
  Address top() const { return follower_.returns_.top_at(depth_); }

  template <bool Counting>
  bool closes() const {
    const unsigned kind =
        static_cast<unsigned>(token_->kind) - static_cast<unsigned>(PacketKind::tip);
    return due() <= StepKey::few && kind < (Counting ? 3 : 1);
  }

  std::uint64_t outcomes(std::size_t count) const {
    return StepKey::first_outcomes(batch_.word_at(outcome_), count);
  }
  StepKey key(PacketKind form, std::size_t count, std::uint64_t input) const {
    return {ip_, input,
            StepKey::tag_of(outcomes(count), count, follower_.code_tags_[ip_ >> 63], form)};
  }
  StepKey run_key(std::size_t count) const {
    return key(StepKey::run_form, count, StepKey::run_input(outcomes(count)));
  }

  // Makes the step `last_`, and passes on its hops. `guess` is where it was last time.
  template <bool Counting>
  bool find(const StepIndex& index, const StepKey& wanted, std::uint32_t* guess = nullptr) {
    if (!Counting && buffered_ > hop_buffer_size) return false;
    std::size_t number = guess != nullptr ? *guess : 0;
    if (guess == nullptr || index.steps[number].key != wanted) {
      number = index.find(wanted);
      if (guess != nullptr) *guess = number;
    }
    if (number == 0) [[unlikely]] {
      unknown_ = wanted;
      return false;
    }
    last_ = &index.steps[number];
    if constexpr (Counting) {
      ++index.counts[number];
    } else {
      buffer_hops();
    }
    return true;
  }

  void buffer_hops() {
    const auto hops = follower_.memo_.hops_of(*last_);
    std::size_t copied = 0;
    do {
      std::memcpy(&follower_.buffer_[buffered_ + copied], hops.data() + copied,
                  Memo::hop_copy_block * sizeof(void*));
      copied += Memo::hop_copy_block;
    } while (copied < hops.size());
    buffered_ += hops.size();
  }

  // Returns false, and leaves the stack as it is, if `change` takes it out of its range.
  bool try_change_stack(std::ptrdiff_t change) {
    std::memcpy(follower_.returns_.above(depth_), last_->calls.data(), sizeof last_->calls);
    if (static_cast<std::size_t>(depth_ + change) >= ReturnStack::crowded) [[unlikely]]
      return false;
    depth_ += change;
    return true;
  }

  void change_stack() {
    if (last_->depth_change <= Step::inline_calls && try_change_stack(last_->depth_change))
        [[likely]]
      return;
    ReturnStack& returns = follower_.returns_;
    returns.size = depth_;
    returns.apply(follower_.memo_.calls_of(*last_), last_->depth_change < 0);
    depth_ = returns.size;
  }

  bool go_on_after_step() {
    outcome_ += last_->outcomes_used;
    ip_ = last_->next;
    width_ = last_->next_width;
    need_ = last_->need;
    return true;
  }

  void finish_unusual_step() {
    change_stack();
    if (last_->need > Need::enable) go_on_after_step();
  }

  // What follows a closed step comes from the packets, so the CPU can look up several at once.
  template <bool Counting>
  bool take_closed_steps(const StepIndex& index) {
    width_ = width_after_jump;
    do {
      if (need_ == Need::nothing) {
        if (!find<Counting>(index, key(token_->kind, due(), token_->value))) return false;
        if (!try_change_stack(last_->simple_depth_change)) finish_unusual_step();
      }
      while (need_ == Need::return_address) {
        if (!find<Counting>(
                index, {static_cast<Address>(last_ - index.steps), top(), StepKey::sequel_tag}))
          return false;
        --depth_;
        need_ = Need::nothing;
        if (!try_change_stack(last_->simple_depth_change)) finish_unusual_step();
      }
      if (need_ != Need::nothing) return false;
      outcome_ = token_->outcomes_before;
      ip_ = token_->value;
      if (token_++->kind == PacketKind::tip_pgd && Counting) resume_after_disable();
    } while (closes<Counting>());
    return true;
  }

  // Tracing nearly always resumes right after a TIP.PGD, with its state restated, and that needs no
  // lookup.
  void resume_after_disable() {
    const pt::Token* next = token_;
    if (next->kind == PacketKind::cbr && next->value == follower_.ratio_) ++next;
    if (next->kind == PacketKind::mode_exec && next->value == follower_.mode_) ++next;
    ip_ = next->kind == PacketKind::tip_pge && next->outcomes_before == outcome_ ? next->value
                                                                                 : no_address;
    if (ip_ != no_address) token_ = next + 1;
  }

  template <bool Counting>
  bool take_runs(const StepIndex& index) {
    if (due() == 0 || !find<Counting>(index, run_key(std::min(due(), width_)))) return false;
    change_stack();
    // In a long loop, guessing the next step and checking it later is faster than a lookup.
    while (last_->outcomes_used == wide && last_->next_width == wide && due() >= 2 * wide) {
      outcome_ += wide;
      ip_ = last_->next;
      width_ = wide;
      if (!find<Counting>(index, run_key(wide), &last_->follower)) return false;
      change_stack();
    }
    return go_on_after_step();
  }

  template <bool Counting>
  bool take_return(const StepIndex& index) {
    const std::size_t count = std::min<std::size_t>(due(), width_after_jump);
    if (!find<Counting>(index, key(StepKey::return_form, count, top()))) return false;
    --depth_;
    change_stack();
    return go_on_after_step();
  }

  Follower& follower_;
  const pt::Batch& batch_;
  const pt::Token* token_;
  std::size_t outcome_;
  Address ip_;
  std::size_t width_;
  Need need_;
  std::ptrdiff_t depth_;
  std::size_t buffered_;
  Step* last_;
  std::optional<StepKey> unknown_;
};

template <bool Counting>
HWTRACE_HOT_LOOP std::optional<StepKey> Follower::take_known_steps() {
  const StepIndex index = memo_.index();
  Lane lane(*this);
  while (lane.take_steps<Counting>(index)) {
  }
  lane.finish();
  return lane.unknown();
}

void Follower::take_steps() {
  while (memo_.keeps_steps()) {
    const std::optional<StepKey> unknown =
        counting_ ? take_known_steps<true>() : take_known_steps<false>();
    if (unknown) {
      if (!learn(*unknown)) return;
    } else if (buffered_ > hop_buffer_size) {
      flush();
    } else {
      return;
    }
  }
}

// Null if the packets make no sense here; the rules then say what is wrong.
const Walk* Follower::walk_for(const StepKey& key) {
  const bool sequel = key.tag == StepKey::sequel_tag;
  const bool returns = sequel || key.form() == StepKey::return_form;
  const bool closed = sequel || pt::carries_ip(key.form());
  const unsigned count = closed ? cursor_.outcomes_due() : key.outcome_count();
  const pt::Outcomes outcomes = cursor_.batch->outcomes_at(cursor_.outcome, count);
  const pt::Token& packet = *cursor_.token;
  if (closed && packet.value == no_address && packet.kind != PacketKind::tip_pgd) return nullptr;
  if (closed && packet.kind == PacketKind::tip_pge) {
    return ip_ == no_address && count == 0 ? &walker_.start(packet.value).by_outcomes(outcomes)
                                           : nullptr;
  }
  if (ip_ == no_address || (returns && key.input == no_address)) return nullptr;
  const Walk& run = walk(returns ? key.input : no_address).by_outcomes(outcomes);
  if (!closed || run.need != Need::nothing || run.failure != GapReason::none) return &run;
  return packet.kind == PacketKind::tip ? &walker_.by_tip(packet.value)
                                        : &walker_.by_disable(packet.value);
}

bool Follower::learn(const StepKey& key) {
  const Walk* walk = walk_for(key);
  // An error can follow while a TIP is awaited, and only a step with hops tells which to cut.
  if (walk == nullptr || (walk->hops.empty() && walk->need == Need::deferred_tip)) return false;
  // Code may yet appear at a target that has none, and the hop must then name its module.
  if (!walk->hops.empty() && walk->hops.back()->target_mapping == nullptr &&
      walk->need != Need::enable && (ip_ ^ walk->next) >> 63 == 0) {
    return false;
  }
  if (key.form() == StepKey::run_form) adapt_width(key, *walk);
  Step* step = memo_.add(key, *walk, counting_);
  if (step == nullptr) {
    last_step_ = nullptr;  // the memo may have started again
    return false;
  }
  const bool runs_on = walk->need == Need::nothing && !step->closed;
  step->next_width = runs_on ? width_at(walk->hops.back()->next) : width_after_jump;
  return true;
}

void Follower::adapt_width(const StepKey& key, const Walk& walk) {
  const unsigned width = key.outcome_count();
  if (last_step_ == nullptr || width <= narrow || width_ == width_after_jump) return;
  PtBlock* block = walk.first_block;
  if (block != nullptr && block->variety < medium_variety) {
    block->variety += walk.outcomes_used * 2 < width ? waste_charge : 1;
  }
  last_step_->next_width = width_at(block);
}

}  // namespace hwtrace::flow
