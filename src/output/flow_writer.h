#pragma once

#include "analysis/gaps.h"
#include "output/flow_rows.h"
#include "output/ordered_text.h"

namespace hwtrace::output {

// Prints a flow by copying text that it made the first time that it met each hop.
class FlowWriter final : public flow::Sink {
 public:
  FlowWriter(const FlowStyle& style, OrderedText text, unsigned workers);

  void on_context(const flow::Context& context, Nanoseconds time) override;
  void on_hops(std::span<const flow::Hop* const> hops, Nanoseconds time) override;
  void on_event(const Event& event) override;

  OrderedText& text() { return text_; }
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
};

}  // namespace hwtrace::output
