#include "flow/follower.h"

#include <algorithm>
#include <cstring>

namespace hwtrace::flow {
namespace {

using pt::PacketKind;

// How many outcomes one step looks up. More go faster where the code repeats itself, but make
// ever new keys where it does not, so each place narrows as its steps pile up. After a jump the
// width is fixed: that lookup then need not wait for the one before it.
constexpr unsigned width_after_jump = 12;
constexpr unsigned wide = pt::max_outcomes;
constexpr unsigned medium = 16;
constexpr unsigned narrow = 8;
constexpr unsigned wide_variety = 256;
constexpr unsigned medium_variety = 1024;
// For a key much wider than the walk that it stands for.
constexpr unsigned waste_charge = 32;

constexpr std::uint32_t tag_of(std::uint32_t code_tag, PacketKind kind) {
  return code_tag | static_cast<std::uint32_t>(kind);
}

}  // namespace

void Follower::set_output(Sink& sink, bool counting) {
  flush();
  sink_ = &sink;
  counting_ = counting;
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

void Follower::set_isa(Isa isa) {
  if (std::exchange(isa_, isa) != isa) choose_code();
}

void Follower::choose_code() {
  CodeCache& user = knowledge_.code(*context_->user, isa_);
  CodeCache& kernel = knowledge_.code(*context_->kernel, isa_);
  user.move_to(std::max(code_time_, time_));
  kernel.move_to(std::max(code_time_, time_));
  walker_.set_code(user, kernel);
  const std::uint32_t rules = config_.return_compression ? 8 : 0;
  tags_ = {user.version() << 4 | rules, kernel.version() << 4 | rules};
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
  if (PtHop* hop = release_last_hop(); hop != nullptr && counting_) ++hop->cuts;
}

void Follower::jump_to(Address address) {
  ip_ = address;
  need_ = Need::nothing;
  width_ = width_after_jump;
  last_step_ = nullptr;
}

void Follower::emit(std::span<PtHop* const> hops) {
  for (PtHop* hop : hops) {
    if (buffered_ == hop_buffer_size) flush();
    buffer_[buffered_++] = hop;
  }
}

Failure Follower::take(const Walk& walk) {
  if (counting_) {
    for (PtHop* hop : walk.hops) memo_.count(*hop, 1);
  } else {
    emit(walk.hops);
  }
  if (!walk.hops.empty()) last_hop_ = walk.hops.back();
  returns_.apply(walk.calls, walk.pops);
  cursor_.outcome += walk.outcomes_used;
  jump_to(walk.next);
  need_ = walk.need;
  return {walk.failure, walk.next};
}

void Follower::take(Step& step) {
  const auto hops = memo_.hops_of(step);
  if (counting_) {
    memo_.count(step);
  } else {
    emit(hops);
  }
  if (!hops.empty()) last_hop_ = hops.back();
  if (counting_ && step.need == Need::enable) last_hop_ = nullptr;  // the memo counts its cut
  returns_.apply(memo_.calls_of(step), step.depth_change < 0);
  cursor_.outcome += step.outcomes_used;
  ip_ = step.next;
  need_ = step.need;
  width_ = step.next_width;
  last_step_ = &step;
}

std::uint8_t Follower::width_at(Address address) const {
  const PtBlock* block = walker_.code_of(address).known_block_at(address);
  if (block == nullptr || block->variety < wide_variety) return wide;
  return block->variety < medium_variety ? medium : narrow;
}

void Follower::charge_variety(unsigned width, const Walk& walk) const {
  PtBlock* block = walker_.code_of(ip_).known_block_at(ip_);
  if (block == nullptr || block->variety >= medium_variety) return;
  block->variety += walk.outcomes_used * 2 < width ? waste_charge : 1;
}

template <typename WalkFunction>
Failure Follower::take_step(PacketKind kind, std::uint64_t input, WalkFunction walk_function) {
  const StepKey key{ip_, input, tag_of(tags_[ip_ >> 63], kind)};
  Step* step = memo_.index().find(key);
  if (step == nullptr) {
    const Walk& walk = walk_function();
    const bool run = kind == PacketKind::tnt8;
    if (run && last_step_ != nullptr && pt::count_of(input) > narrow) {
      charge_variety(pt::count_of(input), walk);
      if (last_step_->next_width != width_after_jump) last_step_->next_width = width_at(ip_);
    }
    // Code may yet appear at a target that has none, and the hop must then name its module.
    const bool settled = walk.hops.empty() || walk.hops.back()->target_mapping != nullptr ||
                         walk.need == Need::enable || (ip_ ^ walk.next) >> 63 != 0;
    step = settled ? memo_.add(key, walk) : nullptr;
    if (step == nullptr) return take(walk);
    step->next_width = run ? width_at(walk.next) : width_after_jump;
  }
  take(*step);
  return {};
}

Failure Follower::take_outcomes() {
  if (need_ == Need::return_address) {
    if (returns_.size == 0) {
      take(walker_.by_tip(ip_, no_address));
      return {GapReason::unknown_return, last_hop_->block->last};
    }
    ++cursor_.outcome;
    return take_tip(returns_.entries[returns_.size - 1]);
  }
  const pt::Outcomes outcomes =
      cursor_.batch->outcomes_at(cursor_.outcome, std::min(cursor_.outcomes_due(), width_));
  return take_step(PacketKind::tnt8, outcomes,
                   [&]() -> const Walk& { return walker_.by_outcomes(ip_, outcomes); });
}

Failure Follower::take_tip(Address target) {
  return take_step(PacketKind::tip, target,
                   [&]() -> const Walk& { return walker_.by_tip(ip_, target); });
}

Failure Follower::take_disable(Address target) {
  const Failure failure = take_step(PacketKind::tip_pgd, target, [&]() -> const Walk& {
    return walker_.by_disable(ip_, target);
  });
  need_ = Need::nothing;
  return failure;
}

// It walks nothing, but as a step it lets the hot loop treat every IP packet alike.
void Follower::take_enable(Address target) {
  const Walk walk{.next = target};
  jump_to(no_address);
  take_step(PacketKind::tip_pge, target, [&]() -> const Walk& { return walk; });
}

void Follower::run_known_steps() {
  if (need_ != Need::nothing) return;
  counting_ ? run_known_steps<true>() : run_known_steps<false>();
}

// take_outcomes(), take_tip() and the like, for steps that the memo has, in one loop that keeps
// its state in registers. The address after an IP packet comes from the packet and not from the
// step, so the CPU can work on several packets at once.
template <bool Counting>
void Follower::run_known_steps() {
  const StepIndex index = memo_.index();
  const pt::Batch& batch = *cursor_.batch;
  const pt::Token* token = cursor_.token;
  std::uint32_t outcome = cursor_.outcome;
  Address ip = ip_;
  unsigned width = width_;
  std::ptrdiff_t depth = returns_.size;
  Step* last = nullptr;
  Step** counted = memo_.counted_end();
  std::size_t buffered = buffered_;

  const auto take_known = [&](PacketKind kind, std::uint64_t input) __attribute__((always_inline)) {
    Step* step = index.find({ip, input, tag_of(tags_[ip >> 63], kind)});
    if (step == nullptr || depth >= ReturnStack::crowded) [[unlikely]]
      return false;
    if constexpr (Counting) {
      *counted = step;
      counted += step->count++ == 0;
    } else {
      const auto hops = memo_.hops_of(*step);
      if (buffered + hops.size() > hop_buffer_size) [[unlikely]]
        return false;
      std::size_t copied = 0;
      do {
        std::memcpy(&buffer_[buffered + copied], hops.data() + copied,
                    Memo::hop_copy_block * sizeof(void*));
        copied += Memo::hop_copy_block;
      } while (copied < hops.size());
      buffered += hops.size();
    }
    if (step->depth_change > Step::inline_calls) [[unlikely]] {
      std::ranges::copy(memo_.calls_of(*step), &returns_.entries[depth]);
    } else {
      std::memcpy(&returns_.entries[depth], step->calls.data(), sizeof step->calls);
    }
    depth = std::max<std::ptrdiff_t>(depth + step->depth_change, 0);
    last = step;
    return true;
  };

  for (;;) {
    if (const std::uint32_t due = token->outcomes_before - outcome; due != 0) {
      if (!take_known(PacketKind::tnt8, batch.outcomes_at(outcome, std::min(due, width)))) break;
      ip = last->next;
      width = last->next_width;
      if (last->outcomes_used != due) {
        outcome += last->outcomes_used;
        if (last->need == Need::nothing) continue;
        const Address target = depth > 0 ? returns_.entries[depth - 1] : no_address;
        if (last->need != Need::return_address || depth == 0 ||
            !take_known(PacketKind::tip, target)) {
          need_ = last->need;
          break;
        }
        ++outcome;
        ip = target;
        width = width_after_jump;
        continue;
      }
      outcome = token->outcomes_before;
    }
    const PacketKind kind = token->packet.kind;
    if (kind < PacketKind::tip || kind > (Counting ? PacketKind::tip_pgd : PacketKind::tip)) break;
    if (!take_known(kind, token->packet.value)) break;
    ip = kind == PacketKind::tip_pgd ? no_address : token->packet.value;
    width = width_after_jump;
    ++token;
  }

  if (last == nullptr) return;
  cursor_.token = token;
  cursor_.outcome = outcome;
  ip_ = ip;
  width_ = width;
  returns_.size = depth;
  returns_.make_room();
  memo_.counted_end() = counted;
  buffered_ = buffered;
  last_step_ = last;
  // A step without hops enables tracing, or is followed by a branch before anything can cut in.
  last_hop_ =
      last->hop_count == 0 || last->need == Need::enable ? nullptr : memo_.hops_of(*last).back();
}

}  // namespace hwtrace::flow
