#pragma once

#include "analysis/gaps.h"
#include "output/flow_rows.h"
#include "output/ordered_text.h"

namespace hwtrace::output {

// Prints a flow by copying text that it made the first time that it met each hop.
class FlowWriter final : public flow::Sink {
 public:
  // All writers of one text share `follows_flow`: whether the text so far ends in an instruction.
  FlowWriter(const FlowStyle& style, OrderedText text, unsigned workers, bool& follows_flow);

  void begin_piece(std::size_t index);
  void end_piece();

  void on_context(const flow::Context& context, Nanoseconds time) override;
  void on_hops(std::span<const flow::Hop* const> hops, Nanoseconds time) override;
  void on_event(const Event& event) override;
  void forget_blocks() override;

  void add_findings(Findings& findings) const;

 private:
  // Text in `kept_`, then a fill.
  struct Segment {
    std::uint32_t offset = 0;
    std::uint32_t size = 0;
    std::uint32_t fill = 0;
  };
  // A hop's text: segments that end in a fill, then a tail.
  struct Entry {
    std::uint32_t first_segment = 0;
    std::uint32_t segment_count = 0;
    std::uint32_t tail_offset = unknown;
    std::uint32_t tail_size = 0;
  };
  static constexpr std::uint32_t unknown = ~0U;

  bool follows_flow();
  void set_moment(const Moment& moment);
  Entry keep_template();
  Entry learn(const flow::Hop& hop);
  void print(const Entry& entry);

  std::unique_ptr<FlowRows> rows_;
  OrderedText text_;
  std::size_t most_kept_;
  Moment moment_;
  std::vector<TextBuffer> fills_;
  Template template_;
  TextBuffer kept_;
  std::vector<Segment> segments_;
  std::vector<Entry> entries_;  // by Hop::id
  analysis::GapLedger gaps_;
  bool decoded_ = false;
  bool events_;
  bool& text_follows_flow_;
  std::optional<bool> follows_flow_;  // nothing: as where this piece began
};

}  // namespace hwtrace::output
