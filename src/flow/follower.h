#pragma once

#include <array>

#include "flow/pt_knowledge.h"
#include "flow/return_stack.h"
#include "flow/walker.h"

namespace hwtrace::flow {

// The place in a batch. Outcomes and tokens move apart, since a TIP can be deferred.
struct BatchCursor {
  const pt::Batch* batch = nullptr;
  const pt::Token* token = nullptr;
  std::uint32_t outcome = 0;

  std::uint32_t outcomes_due() const { return token->outcomes_before - outcome; }
  // Whether a step can begin with what comes next.
  bool is_at_flow() const {
    return outcomes_due() != 0 ||
           (token->kind >= pt::PacketKind::tip && token->kind <= pt::PacketKind::tip_pgd);
  }
};

struct Failure {
  GapReason reason = GapReason::none;
  Address at = no_address;

  explicit operator bool() const { return reason != GapReason::none; }
};

struct Lane;

// How a Follower takes steps from the memo. Those that count come first.
enum class Pace : std::uint8_t { count_one, count_deferring, count, list, list_with_moments };

// Follows one stream through the code: it holds the IP and the return stack, takes each step from
// the Memo or else from the Walker, and passes the hops on or counts them.
class Follower {
 public:
  // While `counting`, hops are counted and the sink gets only events.
  Follower(PtKnowledge& knowledge, const pt::TraceConfig& config, Sink& sink, bool counting);

  // Null drops all output.
  void set_sink(Sink* sink);
  // From here on it gives `sink` hops, whatever it gave before.
  void give_hops_to(Sink& sink);
  void set_time(Nanoseconds time);
  // Uses the code that `context` had at `time`, and returns when that next changes.
  Nanoseconds set_context(const Context& context, Nanoseconds time);
  // Takes the shared code back to that time, if another Follower has moved it.
  void restore_code();
  // Takes the value of a MODE.Exec. Until forget_mode(), another with that value changes nothing.
  void set_mode(std::uint64_t mode);
  void forget_mode() { mode_ = no_address; }
  // Takes the value of a CBR, and returns whether it has changed.
  bool set_ratio(std::uint64_t ratio) { return std::exchange(ratio_, ratio) != ratio; }
  void report(Event event);
  void flush();
  void note_trace_bytes(std::size_t bytes) { memo_.note_trace_bytes(bytes); }

  BatchCursor& cursor() { return cursor_; }
  Address ip() const { return ip_; }  // no_address while not following
  Need need() const { return need_; }
  const Hop& last_hop() const { return hops_[last_hop_]; }
  const PtBlock* block_at(Address address) const;  // null if there is none

  // Goes on through the memo, adding to it as needed, up to the first thing that is not plain
  // flow. It goes past TIP packets and, while counting, past TIP.PGE and TIP.PGD.
  void take_steps();
  // The same for one step, while counting. Returns whether it took one.
  bool take_step();
  // The same through a stretch that begins at the cursor, while not counting. Returns how far it
  // came among the stretch's own tokens, and leaves the cursor's token to the caller.
  const pt::Token* take_steps(const StampedStretch& stretch);
  // While this holds, it can take phrases.
  bool defers_calls() const { return defers_calls_; }
  // Takes the phrases that `trace` begins with, up to a batch's worth. Returns their size.
  std::size_t take_phrases(Bytes trace);
  // Takes the steps of the batch, and keeps them as a phrase: the first `size` bytes of `trace`.
  // Returns false if they are not the whole batch.
  bool learn_phrase(Bytes trace, std::size_t size);
  // For taking steps outside this class; nothing else may be called between the two.
  Lane enter_lane();
  void leave_lane(const Lane& lane);
  // The steps so far that it could not guess, and could look for only once it had the one before.
  std::uint64_t waits() const { return waits_; }

  // These go without the memo.
  Walker& walk() { return walker_.start(ip_); }
  Failure take(const Walk& walk);
  std::uint64_t instructions_of(const Walk& walk) const;
  // Some of the outcomes that are due.
  Failure take_outcomes();
  // Lets the caller do the walk of the next take_outcomes(). Null if there is none to do.
  Walker* begin_outcomes();

  void jump_to(Address address);
  void drop_outcomes() { cursor_.outcome = cursor_.token->outcomes_before; }
  void forget_calls() { returns_.size = deferred_count_ = 0; }
  // Notes that the flow did not run on at the target of the last hop.
  void cut_last_hop();
  // Takes the last hop's fate out of this Follower's hands.
  HopId release_last_hop() { return std::exchange(last_hop_, no_hop); }
  void cut(HopId hop);

 private:
  enum class Output : std::uint8_t { counts, hops, summaries };

  static constexpr std::size_t buffer_size = 1024;  // it is flushed when it holds more
  static constexpr std::size_t buffer_room =
      buffer_size + Memo::max_step_hops + Memo::item_copy_block;

  // Each uses a packet, or more outcomes than a byte holds; and some outcomes are carried in.
  static constexpr std::size_t most_steps_of_batch = pt::Batch::max_bytes + pt::max_outcomes;
  static constexpr std::size_t most_deferred_steps = 4096;

  template <Pace How>
  class Stepper;

  // Returns the key that the memo lacks, if that is what stopped it.
  template <Pace How>
  std::optional<StepKey> take_known_steps_at();
  std::optional<StepKey> take_known_steps();
  bool learn(const StepKey& key);
  Place place() const { return place_of(places_[ip_ >> 63], need_); }
  std::span<const NodeId> calls_for(const StepKey& key);
  const Walk* walk_for(const StepKey& key);
  bool can_keep(const StepKey& key, const Walk& walk) const;
  Step& keep(const StepKey& key, const Walk& walk);
  bool may_widen(NodeId node) const;
  void charge_wide_run(const Walk& walk);

  // Of at most Memo::max_step_hops. Returns how many it wrote, and each one's last hop.
  std::size_t list_items(std::span<const HopId> hops, Memo::Item* to, std::uint16_t* last_hops);
  void stack_deferred_steps();
  void give_with_times(std::size_t count);
  void choose_code();

  PtKnowledge& knowledge_;
  HopTable& hops_;
  CodeGraph& graph_;
  Memo& memo_;
  const pt::TraceConfig& config_;
  Walker walker_;
  const Context* context_ = nullptr;
  Nanoseconds code_time_ = 0;
  Isa isa_ = Isa::x86_64;
  std::uint64_t mode_ = no_address;
  std::uint64_t ratio_ = 0;
  std::array<Place, 2> places_ = {};  // for user and kernel addresses
  std::uint64_t both_places_ = 0;     // the same in one word

  BatchCursor cursor_;
  Address ip_ = no_address;
  Need need_ = Need::nothing;
  NodeId returning_ = no_node;  // the block at `ip_`, if the need is a return address
  std::size_t last_step_ = 0;   // of the last lane
  bool widens_ = false;
  std::uint64_t waits_ = 0;
  HopId last_hop_ = no_hop;
  bool has_begun_outcomes_ = false;
  ReturnStack returns_;
  // Until a compressed return needs them, it only notes which steps and phrases have changed the
  // calls.
  bool defers_calls_;
  bool has_stacked_ = false;  // those steps, since learn_phrase() began
  std::size_t deferred_count_ = 0;
  std::array<std::uint32_t, most_deferred_steps + most_steps_of_batch> deferred_steps_;

  Sink* sink_;
  Summariser* summariser_;
  Output output_;
  Nanoseconds time_ = 0;
  bool keeps_moments_ = false;
  const StampedStretch* stretch_ = nullptr;  // while it is in one
  std::size_t buffered_ = 0;
  union {
    std::array<Memo::Item, buffer_room> items;
    std::array<const Hop*, buffer_room> hops;
  } buffer_;
  std::array<Moment, buffer_room> moments_;
};

}  // namespace hwtrace::flow
