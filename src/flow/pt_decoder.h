#pragma once

#include "flow/packet_rules.h"
#include "flow/plan.h"
#include "flow/stream_decoder.h"
#include "flow/time_index.h"
#include "pt/clock.h"

namespace hwtrace::flow {

// Whether the count of a stream with no times may use the PhraseBook.
enum class Phrasing : std::uint8_t { never, if_useful, always };

// Decodes a part of an Intel PT stream: it feeds the lexer's batches to the rules, keeps the
// time, and switches context and code when the time comes.
class PtDecoder final : public StreamDecoder {
 public:
  struct Task {
    const Scene& scene;
    const recording::Stream& stream;
    StreamPart part;
    const Selection& selection;  // to skip what it leaves out; the sink must still filter
    Nanoseconds from = 0;        // likewise
    Resume resume = Resume::at_next_address;
    bool with_time = true;
    bool counting = false;  // count hops in the memo, and give the sink only events
    Phrasing phrasing = Phrasing::never;
  };

  PtDecoder(const Task& task, PtKnowledge& knowledge, Sink& sink);

  Nanoseconds advance(Nanoseconds until) override;
  bool runs_on() override;

  // For counting: goes on until offset() is at least `offset`.
  void advance_to_offset(std::uint64_t offset);
  // Ends its part before the first PSB that it has not read. Returns the new end.
  std::uint64_t end_part_soon() { return task_.part.end = std::min(task_.part.end, offset()); }

  // For a sweep. Each gives up at the end of its part, and when the memo begins or ends a rest.
  // Goes on until it has taken a step from the memo.
  bool reach_step();
  // Goes on until it has begun a walk by outcomes; finish_walk() must come next.
  Walker* reach_walk();
  void finish_walk();
  bool is_done() const { return done_; }
  Follower& follower() { return follower_; }
  std::uint64_t offset() const { return lexer_.offset(); }

 private:
  void seek(std::uint64_t psb);
  std::uint64_t time_unneeded_until();
  void lex(pt::Lexer::Request request);
  bool next_batch();
  bool wants_phrases();
  Bytes bytes_for_phrases();
  void take_phrases();
  void take_token();
  void take_psb_state();
  void take_tokens();
  void take_time(const pt::Packet& packet);
  void note_time();
  Nanoseconds clock_time(Nanoseconds before) const;
  Nanoseconds time_limit() const;
  bool is_at_dense_stamps();
  void take_stamped_steps();
  void locate();
  void skip_unselected();
  void pass_boundaries();
  void keep_up_with_time();
  bool has_outcomes_to_take();
  void step_without_memo();
  void go_on();

  Task task_;
  const Rope& trace_;
  Sink* sink_;
  TimeIndex times_;
  Follower follower_;
  PacketRules rules_;
  pt::Lexer lexer_;
  pt::Clock clock_;
  pt::Batch batch_;
  bool batch_has_time_ = true;
  StampedStretch stretch_;
  const pt::Token* next_stretch_ = nullptr;  // none begins before it
  Memo& memo_;

  std::uint64_t range_end_ = 0;  // where the lexer stops: at a loss, or the end of the stream
  std::size_t next_loss_ = 0;
  std::uint64_t last_psb_ = 0;
  std::uint64_t first_psb_ = 0;  // the output begins after this PSB+
  bool muted_ = false;
  bool done_ = false;
  bool ended_ = false;  // the stream, not only the part

  Ticks correction_ = 0;
  std::optional<Ticks> fresh_tsc_;  // not yet corrected
  Nanoseconds now_ = 0;
  Nanoseconds until_ = end_of_time;
  Nanoseconds deadline_ = 0;  // for the context or its code
  Stint stint_;
  bool context_told_ = false;
  Nanoseconds quiet_deadline_ = 0;
  std::uint64_t quiet_until_ = 0;  // all before it is earlier than `quiet_deadline_`
};

}  // namespace hwtrace::flow
