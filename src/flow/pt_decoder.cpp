#include "flow/pt_decoder.h"

#include <algorithm>

#include "flow/selection.h"
#include "pt/sync.h"

namespace hwtrace::flow {
namespace {

using pt::PacketKind;

// Seeking costs about as much as decoding this.
constexpr std::uint64_t worthwhile_seek_bytes = 32 << 10;

constexpr std::uint64_t usual_psb_plus_bytes = 64;

// Notes whether the first thing to happen is that code runs.
class FirstSign final : public Sink {
 public:
  void on_context(const Context&, Nanoseconds) override {}
  void on_hops(std::span<const Hop* const>, Nanoseconds) override { ran = ran.value_or(true); }
  void on_event(const Event& event) override {
    if (breaks_flow(event.kind)) ran = ran.value_or(false);
  }

  std::optional<bool> ran;
};

}  // namespace

PtDecoder::PtDecoder(const Task& task, PtKnowledge& knowledge, Sink& sink)
    : task_(task),
      trace_(task.stream.bytes),
      sink_(&sink),
      times_(task.scene, task.part.stream, task.stream),
      follower_(knowledge, task.stream.pt, sink, task.counting),
      rules_(follower_, task.stream, task.resume, [this] { locate(); }),
      lexer_(trace_, pt::errata_of(task.stream.pt.cpu)),
      clock_(task.stream.pt.clock, pt::errata_of(task.stream.pt.cpu)),
      memo_(knowledge.memo()) {
  std::uint64_t begin = task.part.begin;
  if (task.from != 0 && task.stream.timed) begin = times_.last_before(task.from, begin);
  first_psb_ = pt::find_psb(trace_, begin);
  muted_ = begin != 0;
  done_ = muted_ && first_psb_ >= std::min(task.part.end, trace_.size());
  if (muted_) follower_.set_sink(nullptr);
  if (done_) return;
  // Replaying the PSB period before the part brings the clock and the rules into the state that
  // they would have in one long run. Counts do not depend on that.
  const bool replay = muted_ && !task.counting;
  const std::uint64_t start =
      replay ? pt::find_psb_before(trace_, first_psb_).value_or(first_psb_) : first_psb_;
  const auto& losses = task.stream.losses;
  if (muted_) next_loss_ = std::ranges::upper_bound(losses, start) - losses.begin();
  // Starting at time 0 would take the shared code back there, and drop all that changed since.
  if (const auto point = task.stream.timed ? times_.point_from(start) : std::nullopt)
    now_ = std::min(point->time, end_of_time - 1);
  follower_.set_time(now_);
  locate();
  seek(start);
}

// It does not skip a loss: the batch is then empty, and next_batch() reports the loss.
void PtDecoder::seek(std::uint64_t psb) {
  const auto& losses = task_.stream.losses;
  range_end_ =
      next_loss_ < losses.size() ? std::min(losses[next_loss_], trace_.size()) : trace_.size();
  lexer_.seek(std::min(psb, range_end_), range_end_);
  clock_.forget_cycles();
  pt::Batch::end_tokens(batch_.tokens.data(), 0, 0);
  batch_.offset = lexer_.offset();
  follower_.cursor() = {&batch_, batch_.tokens.data(), 0};
}

void PtDecoder::locate() {
  const Nanoseconds time = task_.stream.timed ? now_ : end_of_time;
  const Context* before = stint_.context;
  stint_ = task_.scene.locate(task_.part.stream, time, rules_.cpu());
  deadline_ = std::min(stint_.until, follower_.set_context(*stint_.context, time));
  if (muted_ || (context_told_ && stint_.context == before)) return;
  follower_.flush();
  sink_->on_context(*stint_.context, now_);
  context_told_ = true;
}

// A guest can run inside any of its host's stints, so only those of a plain host are skipped.
void PtDecoder::skip_unselected() {
  if (selects(task_.selection, *stint_.context) || !task_.stream.timed) return;
  const auto contexts = task_.scene.contexts_of(task_.part.stream);
  const auto differs = [&](const Context* other) {
    return other->machine != stint_.context->machine;
  };
  if (rules_.cpu().vmcs != no_address || std::ranges::any_of(contexts, differs)) return;
  const std::uint64_t here = lexer_.offset();
  const std::uint64_t psb = times_.last_before(stint_.until, here);
  if (psb < here + worthwhile_seek_bytes || psb >= range_end_) return;
  rules_.restart();
  seek(psb);
}

// The next time at which more happens than that time passes.
Nanoseconds PtDecoder::time_limit() const {
  return std::min({deadline_, until_, now_ < task_.from ? task_.from : end_of_time});
}

// Timing packets matter only between the last PSB before a deadline and the deadline.
std::uint64_t PtDecoder::time_unneeded_until() {
  if (task_.with_time) return 0;
  if (!task_.stream.timed) return trace_.size();
  // Where CR3 can change the context, the next deadline is not known ahead.
  const bool one_context =
      task_.scene.contexts_of(task_.part.stream).size() == 1 && !task_.scene.is_emulated();
  if (!clock_.has_tsc() || (rules_.cpu().cr3 != no_address && !one_context)) return 0;
  const Nanoseconds deadline = time_limit();
  if (deadline == end_of_time) return trace_.size();
  if (std::exchange(quiet_deadline_, deadline) != deadline) {
    quiet_until_ = times_.last_before(deadline, lexer_.offset());
  }
  return quiet_until_;
}

void PtDecoder::lex(pt::Lexer::Request request) {
  BatchCursor& cursor = follower_.cursor();
  request.carried = batch_.outcomes_at(cursor.outcome, cursor.outcomes_due());
  batch_has_time_ = request.with_time;
  lexer_.next(request, batch_);
  cursor = {&batch_, batch_.tokens.data(), 0};
  next_stretch_ = cursor.token;
}

bool PtDecoder::next_batch() {
  if (lexer_.at_end()) {
    if (next_loss_ == task_.stream.losses.size()) return false;
    rules_.break_trace(GapReason::data_lost, range_end_);
    ++next_loss_;
    seek(pt::find_psb(trace_, range_end_));
    return true;
  }
  pt::Lexer::Request request{.limit = range_end_};
  if (const std::uint64_t quiet = time_unneeded_until(); quiet > lexer_.offset()) {
    request.limit = std::min(range_end_, quiet);
    request.with_time = false;
    clock_.forget_cycles();
  } else if (!task_.with_time && lexer_.offset() == first_psb_) {
    // Once it has the time from there, it can probably do without timing packets.
    request.limit = std::min(range_end_, first_psb_ + usual_psb_plus_bytes);
  }
  lex(request);
  follower_.note_trace_bytes(lexer_.offset() - batch_.offset);
  return true;
}

inline void PtDecoder::take_time(const pt::Packet& packet) {
  if (!task_.with_time && !task_.stream.timed) return;
  clock_.apply(packet);
  if (packet.kind == PacketKind::tsc) fresh_tsc_ = packet.value;
}

inline Nanoseconds PtDecoder::clock_time(Nanoseconds before) const {
  const Nanoseconds time = task_.stream.time.to_nanoseconds(clock_.ticks() + correction_);
  return std::min(std::max(before, time), end_of_time - 1);
}

void PtDecoder::note_time() {
  if (const auto tsc = std::exchange(fresh_tsc_, std::nullopt)) {
    correction_ = times_.correction(*tsc, now_, rules_.latest_cpu());
  }
  if (!clock_.has_tsc()) return;
  now_ = clock_time(now_);
  follower_.set_time(now_);
}

void PtDecoder::pass_boundaries() {
  if (muted_ && last_psb_ >= first_psb_) {
    muted_ = false;
    follower_.set_sink(sink_);
    context_told_ = false;
    locate();
  }
  done_ = last_psb_ >= task_.part.end;
}

[[gnu::always_inline]] inline void PtDecoder::take_token() {
  BatchCursor& cursor = follower_.cursor();
  const pt::Packet packet = batch_.packet_of(*cursor.token);
  const std::uint64_t offset = batch_.offset + cursor.token->offset;
  const bool was_in_psb = rules_.in_psb();
  if (packet.kind == PacketKind::invalid) {
    rules_.break_trace(GapReason::bad_packet, offset);
    seek(pt::find_psb_after_damage(trace_, offset, last_psb_ + 1));
    if (was_in_psb) pass_boundaries();
    return;
  }
  if (packet.kind >= PacketKind::tsc && packet.kind <= PacketKind::ovf) {
    take_time(packet);
    if (packet.kind == PacketKind::psb) {
      last_psb_ = offset;
      // The lexer leaves out its TSC, but times should stay roughly right.
      if (!batch_has_time_ && task_.stream.timed) {
        if (const auto tsc = pt::read_psb_header(trace_, offset).tsc)
          take_time({.kind = PacketKind::tsc, .value = *tsc});
      }
    }
    // A TSC in a PSB+ is the host's or a guest's, as a later packet of the PSB+ says.
    const Nanoseconds before = now_;
    if (was_in_psb ? packet.kind == PacketKind::psbend : packet.kind <= PacketKind::cyc)
      note_time();
    // What a PSBEND gives has the new time, so other streams and contexts get their turn first.
    if (was_in_psb && now_ != before) return;
  }
  if (packet.kind < PacketKind::tsc || packet.kind > PacketKind::cyc) rules_.apply(packet, offset);
  ++cursor.token;
  if (was_in_psb && !rules_.in_psb()) pass_boundaries();
}

inline void PtDecoder::take_psb_state() {
  BatchCursor& cursor = follower_.cursor();
  const pt::Token* token = cursor.token;
  for (; token->outcomes_before == cursor.outcome && token->kind != PacketKind::pad; ++token) {
    const pt::Packet packet = batch_.packet_of(*token);
    if (!rules_.note_psb_state(packet)) break;
    if (packet.kind == PacketKind::cbr) take_time(packet);
  }
  cursor.token = token;
}

// Nothing runs inside a PSB+, so its packets need no turn of the main loop each.
void PtDecoder::take_tokens() {
  const BatchCursor& cursor = follower_.cursor();
  do {
    take_token();
    if (!rules_.in_psb()) return;
    take_psb_state();
  } while (cursor.outcomes_due() == 0 && cursor.token->kind != PacketKind::pad && !done_ &&
           now_ < std::min(deadline_, until_));
}

inline void PtDecoder::keep_up_with_time() {
  if (now_ < deadline_) return;
  locate();
  skip_unselected();
}

// A TIP is deferred past one TNT packet at most, so more outcomes than that do not wait for it.
inline bool PtDecoder::has_outcomes_to_take() {
  return follower_.cursor().outcomes_due() >
         (follower_.need() == Need::deferred_tip ? pt::max_outcomes : 0);
}

inline void PtDecoder::step_without_memo() {
  const BatchCursor& cursor = follower_.cursor();
  if (has_outcomes_to_take()) {
    const bool ends_psb = rules_.in_psb();  // a damaged one
    rules_.apply_outcomes(batch_.offset + cursor.token->offset);
    if (ends_psb) pass_boundaries();
  } else if (cursor.token->kind != PacketKind::pad) {
    take_tokens();
  } else if (!next_batch()) {
    rules_.finish();
    done_ = ended_ = true;
  }
}

inline bool PtDecoder::is_at_dense_stamps() {
  const BatchCursor& cursor = follower_.cursor();
  return cursor.token->kind == PacketKind::cyc && cursor.token >= next_stretch_ &&
         cursor.outcomes_due() == 0 && task_.with_time && clock_.has_tsc() && !fresh_tsc_ &&
         rules_.is_plain() && rules_.following() && memo_.is_useful();
}

void PtDecoder::take_stamped_steps() {
  BatchCursor& cursor = follower_.cursor();
  const pt::Token* token = cursor.token;
  const pt::Clock clock_before = clock_;
  stretch_.fill(token, now_, time_limit(), [this, time = now_](const pt::Token& stamp) mutable {
    clock_.apply({.kind = stamp.kind, .value = stamp.value});
    return time = clock_time(time);
  });
  next_stretch_ = stretch_.scanned_end();
  const pt::Token* tip = follower_.take_steps(stretch_);
  if (tip->kind == PacketKind::pad && cursor.outcomes_due() == 0) {
    cursor.token = stretch_.end();
    return follower_.set_time(now_ = stretch_.end_time());
  }
  // Something in it is not plain flow, so the clock must stop there.
  clock_ = clock_before;
  for (std::ptrdiff_t tips = tip - stretch_.tips(); token != stretch_.end(); ++token) {
    if (token->kind == PacketKind::tip ? tips-- == 0 : token->outcomes_before > cursor.outcome)
      break;
    clock_.apply({.kind = token->kind, .value = token->value});
    if (token->kind != PacketKind::tip) note_time();
  }
  cursor.token = token;
}

inline bool PtDecoder::wants_phrases() {
  return task_.phrasing != Phrasing::never && follower_.cursor().token->kind == PacketKind::pad &&
         !has_outcomes_to_take() && !lexer_.at_end() && follower_.defers_calls() &&
         !task_.stream.timed &&
         (task_.phrasing == Phrasing::always || (memo_.is_useful() && memo_.phrases().is_useful()));
}

[[gnu::always_inline]] inline void PtDecoder::go_on() {
  keep_up_with_time();
  if (rules_.is_plain() && follower_.cursor().is_at_flow()) follower_.take_steps();
  if (wants_phrases()) return take_phrases();
  is_at_dense_stamps() ? take_stamped_steps() : step_without_memo();
}

void PtDecoder::advance_to_offset(std::uint64_t offset) {
  while (!done_ && lexer_.offset() < offset) go_on();
}

Nanoseconds PtDecoder::advance(Nanoseconds until) {
  if (done_) return end_of_time;
  // Another stream may have taken the sink, and the shared code, elsewhere.
  context_told_ = false;
  locate();
  until_ = until;
  while (!done_ && now_ < until) go_on();
  follower_.flush();
  return done_ ? end_of_time : now_;
}

bool PtDecoder::reach_step() {
  if (!done_) follower_.restore_code();
  for (; !done_ && memo_.is_useful(); step_without_memo()) {
    keep_up_with_time();
    if (rules_.is_plain() && follower_.take_step()) return true;
  }
  return false;
}

Walker* PtDecoder::reach_walk() {
  if (!done_) follower_.restore_code();
  for (; !done_ && !memo_.is_useful(); step_without_memo()) {
    keep_up_with_time();
    if (!rules_.is_plain() || !rules_.following() || !has_outcomes_to_take()) continue;
    if (Walker* walker = follower_.begin_outcomes()) return walker;
  }
  return nullptr;
}

void PtDecoder::finish_walk() {
  follower_.restore_code();
  step_without_memo();
}

bool PtDecoder::runs_on() {
  if (ended_ || !rules_.following()) return false;
  const HopId last_hop = follower_.release_last_hop();
  FirstSign sign;
  sink_ = &sign;
  follower_.give_hops_to(sign);
  task_.part.end = end_of_time;
  for (done_ = false; !done_ && !sign.ran; follower_.flush()) {
    keep_up_with_time();
    step_without_memo();
  }
  const bool ran = sign.ran.value_or(false);
  if (!ran && task_.counting) follower_.cut(last_hop);
  done_ = true;
  follower_.set_sink(sink_ = nullptr);
  return ran;
}

}  // namespace hwtrace::flow
