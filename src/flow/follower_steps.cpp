// The Follower's way through the memo. A step has one of three forms of key:
//   run      (address, up to 56 outcomes)
//   closed   (address, a few outcomes, the IP packet after them)
//   return   (address of a return, the address it pops, a few outcomes from its own on)
// A step ends early at a return whose call it did not make, and a `return` step follows.

#include <algorithm>
#include <cstring>

#include "flow/follower.h"

namespace hwtrace::flow {
namespace {

using pt::PacketKind;

// How many outcomes one step looks up. More go faster where the code repeats itself, but make
// ever new keys where it does not, so each place narrows its runs as its steps pile up.
constexpr unsigned closed_width = 19;
constexpr unsigned width_after_jump = 12;
constexpr unsigned wide = pt::max_outcomes;
constexpr unsigned medium = 16;
constexpr unsigned narrow = 8;
constexpr unsigned wide_variety = 256;
constexpr unsigned medium_variety = 8192;
// For a key much wider than the walk that it stands for.
constexpr unsigned waste_charge = 16;

// A tag has the form in bits 7:0, the code's tag in 39:8, the number of the few outcomes in
// 44:40, and those from bit 63 down. The form of a closed step is the kind of its packet.
constexpr PacketKind run_form = PacketKind::tnt8;
constexpr PacketKind return_form = PacketKind::tnt64;

constexpr auto few_masks = [] {
  std::array<std::uint64_t, closed_width + 1> masks{};
  for (unsigned count = 0; count < masks.size(); ++count) masks[count] = ~low_bits(64 - count);
  return masks;
}();

constexpr std::uint64_t tag_of(PacketKind form, std::uint64_t word = 0, std::size_t count = 0) {
  return (word & few_masks[count]) | count << 40 | static_cast<std::uint64_t>(form);
}
constexpr PacketKind form_of(const StepKey& key) { return static_cast<PacketKind>(key.tag); }
constexpr pt::Outcomes few_outcomes_of(const StepKey& key) {
  return pt::outcomes_of(key.tag, key.tag >> 40 & 31);
}

// Tracing nearly always resumes right after a TIP.PGD, and that needs no lookup. Returns where, and
// moves `token` past it; else no_address.
inline Address resume_after_disable(const pt::Token*& token, std::size_t outcome,
                                    std::uint64_t mode) {
  const pt::Token* next =
      token->kind == PacketKind::mode_exec && token->value == mode ? token + 1 : token;
  if (next->kind != PacketKind::tip_pge || next->outcomes_before != outcome ||
      next->value == no_address)
    return no_address;
  token = next + 1;
  return next->value;
}

// Shifts by a variable count are a good part of the hot loop, and cheaper with BMI2. A resolver
// runs before ThreadSanitizer is ready, and Clang cannot clone a template.
#if defined(__x86_64__) && !defined(__clang__) && !defined(__SANITIZE_THREAD__)
#define HWTRACE_CPU_CLONES __attribute__((target_clones("default", "arch=x86-64-v3")))
#else
#define HWTRACE_CPU_CLONES
#endif

}  // namespace

// Null if the packets make no sense here; the rules then say what is wrong.
const Walk* Follower::walk_for(const StepKey& key) {
  const PacketKind form = form_of(key);
  const pt::Outcomes few = few_outcomes_of(key);
  if (form == PacketKind::tip_pge) {
    const bool valid = key.from == no_address && key.input != no_address && pt::count_of(few) == 0;
    return valid ? &walker_.start(key.input).by_outcomes(few) : nullptr;
  }
  if (key.from == no_address || (form == PacketKind::tip && key.input == no_address))
    return nullptr;
  if (form == run_form) return &walk().by_outcomes(key.input);
  if (form == return_form) return &walker_.start(ip_, key.input).by_outcomes(few);
  const Walk& run = walk().by_outcomes(few);
  if (run.need != Need::nothing || run.failure != GapReason::none) return &run;
  return form == PacketKind::tip ? &walker_.by_tip(key.input) : &walker_.by_disable(key.input);
}

bool Follower::learn(const StepKey& key) {
  const Walk* walk = walk_for(key);
  if (walk == nullptr) return false;
  // Code may yet appear at a target that has none, and the hop must then name its module.
  if (!walk->hops.empty() && walk->hops.back()->target_mapping == nullptr &&
      walk->need != Need::enable && (key.from ^ walk->next) >> 63 == 0) {
    return false;
  }
  if (form_of(key) == run_form) adapt_width(key, *walk);
  Step* step = memo_.add(key, *walk, counting_);
  if (step == nullptr) return false;
  const bool runs_on = walk->need == Need::nothing && form_of(key) <= return_form;
  step->next_width = runs_on ? width_at(walk->next) : width_after_jump;
  return true;
}

std::uint8_t Follower::width_at(Address address) const {
  const PtBlock* block = code_of(address).known_block_at(address);
  if (block == nullptr || block->variety < wide_variety) return wide;
  return block->variety < medium_variety ? medium : narrow;
}

void Follower::adapt_width(const StepKey& key, const Walk& walk) {
  const unsigned width = pt::count_of(key.input);
  if (last_step_ == nullptr || width <= narrow || width_ == width_after_jump) return;
  PtBlock* block = code_of(key.from).known_block_at(key.from);
  if (block != nullptr && block->variety < medium_variety) {
    block->variety += walk.outcomes_used * 2 < width ? waste_charge : 1;
  }
  last_step_->next_width = width_at(key.from);
}

// The state lives in local variables here, so that it stays in registers. What follows a closed
// step comes from the packets and not from the step, so the CPU can look up several at once.
template <bool Counting>
HWTRACE_CPU_CLONES std::optional<StepKey> Follower::take_known_steps() {
  const StepIndex index = memo_.index();
  const pt::Batch& batch = *cursor_.batch;
  const pt::Token* token = cursor_.token;
  std::size_t outcome = cursor_.outcome;
  Address ip = ip_;
  unsigned width = width_ != 0 ? width_ : width_after_jump;
  std::ptrdiff_t depth = returns_.size;

  std::size_t buffered = buffered_;
  Step* last = nullptr;
  std::optional<StepKey> unknown;

  const auto find = [&](std::uint64_t input, std::uint64_t tag, std::uint32_t* guess = nullptr)
      __attribute__((always_inline)) {
    if (!Counting && buffered > hop_buffer_size) return false;
    const StepKey key{ip, input, tag | code_tags_[ip >> 63]};
    std::size_t number = guess != nullptr ? *guess : 0;
    if (guess == nullptr || index.steps[number].key != key) {
      number = index.find(key);
      if (guess != nullptr) *guess = number;
    }
    if (number == 0) [[unlikely]] {
      unknown = key;
      return false;
    }
    last = &index.steps[number];
    if constexpr (Counting) {
      ++index.counts[number];
    } else {
      const auto hops = memo_.hops_of(*last);
      std::size_t copied = 0;
      do {
        std::memcpy(&buffer_[buffered + copied], hops.data() + copied,
                    Memo::hop_copy_block * sizeof(void*));
        copied += Memo::hop_copy_block;
      } while (copied < hops.size());
      buffered += hops.size();
    }
    return true;
  };
  // Returns false, and leaves the stack alone, if that takes more than `change` and two calls.
  const auto try_change_stack = [&](std::ptrdiff_t change) __attribute__((always_inline)) {
    std::memcpy(&returns_.entries[depth], last->calls.data(), sizeof last->calls);
    if (static_cast<std::size_t>(depth + change) >= ReturnStack::crowded) [[unlikely]]
      return false;
    depth += change;
    return true;
  };
  const auto change_stack = [&]() __attribute__((always_inline)) {
    if (last->depth_change <= Step::inline_calls && try_change_stack(last->depth_change)) return;
    returns_.size = depth;
    returns_.apply(memo_.calls_of(*last), last->depth_change < 0);
    depth = returns_.size;
  };
  const auto go_on_after_step = [&] {
    outcome += last->outcomes_used;
    ip = last->next;
    width = last->next_width;
    need_ = last->need;
    return true;
  };
  const auto closes = [&] {
    constexpr PacketKind last_kind = Counting ? PacketKind::tip_pgd : PacketKind::tip;
    return token->outcomes_before - outcome <= closed_width && token->kind >= PacketKind::tip &&
           token->kind <= last_kind;
  };
  // These return false if they cannot go on.
  const auto take_closed_steps = [&]() __attribute__((always_inline)) {
    width = width_after_jump;
    do {
      if (!find(token->value,
                tag_of(token->kind, batch.word_at(outcome), token->outcomes_before - outcome)))
        return false;
      if (!try_change_stack(last->simple_depth_change)) {
        change_stack();
        if (last->need > Need::enable) return go_on_after_step();
      }
      outcome = token->outcomes_before;
      ip = token->value;
      if (token++->kind == PacketKind::tip_pgd && Counting) {
        ip = resume_after_disable(token, outcome, mode_);
      }
    } while (closes());
    return true;
  };
  const auto take_runs = [&]() __attribute__((always_inline)) {
    const std::uint32_t end = token->outcomes_before;
    if (outcome == end) return false;
    if (!find(batch.outcomes_at(outcome, std::min<std::size_t>(end - outcome, width)),
              tag_of(run_form)))
      return false;
    change_stack();
    // In a long loop, guessing the next step and checking it later is faster than a lookup.
    while (last->outcomes_used == wide && last->next_width == wide && end - outcome >= 2 * wide) {
      outcome += wide;
      ip = last->next;
      width = wide;
      if (!find(batch.outcomes_at(outcome, wide), tag_of(run_form), &last->follower)) return false;
      change_stack();
    }
    return go_on_after_step();
  };
  const auto take_return = [&]() __attribute__((always_inline)) {
    if (need_ != Need::return_address || depth == 0) return false;
    const unsigned count =
        std::min<std::size_t>(token->outcomes_before - outcome, width_after_jump);
    if (!find(returns_.entries[depth - 1], tag_of(return_form, batch.word_at(outcome), count)))
      return false;
    --depth;
    change_stack();
    return go_on_after_step();
  };

  while (need_ != Need::nothing ? take_return() : closes() ? take_closed_steps() : take_runs()) {
  }

  if (last == nullptr) return unknown;
  cursor_.token = token;
  cursor_.outcome = outcome;
  ip_ = ip;
  width_ = width;
  returns_.size = depth;

  buffered_ = buffered;
  last_step_ = last;
  // The memo counts the cut after a disable. A step without hops enables tracing, or is followed
  // by a branch before anything can cut in.
  last_hop_ =
      last->hop_count == 0 || last->need == Need::enable ? nullptr : memo_.hops_of(*last).back();
  return unknown;
}

void Follower::take_steps() {
  while (memo_.keeps_steps() && need_ != Need::deferred_tip) {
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

}  // namespace hwtrace::flow
