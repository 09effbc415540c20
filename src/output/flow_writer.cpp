#include "output/flow_writer.h"

#include "analysis/code.h"

namespace hwtrace::output {
namespace {

constexpr std::size_t kept_text_of_all_workers = 96 << 20;

}  // namespace

FlowWriter::FlowWriter(const FlowStyle& style, OrderedText text, unsigned workers,
                       bool& follows_flow)
    : rows_(make_flow_rows(style)),
      text_(std::move(text)),
      most_kept_(kept_text_of_all_workers / std::max(2U, workers)),
      fills_(rows_->fill_count()),
      events_(style.options.events),
      text_follows_flow_(follows_flow) {}

void FlowWriter::begin_piece(std::size_t index) {
  text_.begin_job(index);
  follows_flow_.reset();
}

void FlowWriter::end_piece() {
  text_.wait_for_turn();
  text_follows_flow_ = follows_flow();
  text_.end_job();
}

bool FlowWriter::follows_flow() {
  if (follows_flow_) return *follows_flow_;
  text_.wait_for_turn();
  return text_follows_flow_;
}

void FlowWriter::set_moment(const Moment& moment) {
  if (moment.context == moment_.context && moment.time == moment_.time) return;
  moment_ = moment;
  for (std::uint32_t fill = 0; fill < fills_.size(); ++fill) {
    fills_[fill].clear();
    rows_->write_fill(fill, moment, fills_[fill]);
  }
}

void FlowWriter::forget_blocks() {
  kept_.clear();
  segments_.clear();
  entries_.clear();
}

FlowWriter::Entry FlowWriter::keep_template() {
  if (kept_.size() > most_kept_) forget_blocks();
  const auto base = static_cast<std::uint32_t>(kept_.size());
  kept_.add(template_.text.view());
  Entry entry{static_cast<std::uint32_t>(segments_.size()),
              static_cast<std::uint32_t>(template_.holes.size()), base};
  for (const Template::Hole& hole : template_.holes) {
    const auto end = static_cast<std::uint32_t>(base + hole.position);
    segments_.push_back({entry.tail_offset, end - entry.tail_offset, hole.fill});
    entry.tail_offset = end;
  }
  entry.tail_size = static_cast<std::uint32_t>(kept_.size()) - entry.tail_offset;
  template_.text.clear();
  template_.holes.clear();
  return entry;
}

FlowWriter::Entry FlowWriter::learn(const flow::Hop& hop) {
  rows_->describe(hop, template_);
  const Entry entry = keep_template();
  if (rows_->is_cacheable()) analysis::entry_for(entries_, hop.id) = entry;
  return entry;
}

[[gnu::always_inline]] inline void FlowWriter::print(const Entry& entry) {
  const char* kept = kept_.view().data();
  for (const Segment& segment :
       std::span(segments_).subspan(entry.first_segment, entry.segment_count)) {
    const std::string_view fill = fills_[segment.fill].view();
    char* to =
        put_padded(text_.room(segment.size + fill.size()), kept + segment.offset, segment.size);
    text_.end_at(put_padded(to, fill.data(), fill.size()));
  }
  text_.end_at(put_padded(text_.room(entry.tail_size), kept + entry.tail_offset, entry.tail_size));
  text_.drain();
}

void FlowWriter::on_context(const flow::Context& context, Nanoseconds time) {
  set_moment({&context, time});
}

void FlowWriter::on_hops(std::span<const flow::Hop* const> hops, Nanoseconds time) {
  set_moment({moment_.context, time});
  if (!hops.empty()) follows_flow_ = decoded_ = true;
  for (const flow::Hop* hop : hops) {
    const bool known = hop->id < entries_.size() && entries_[hop->id].tail_offset != unknown;
    print(known ? entries_[hop->id] : learn(*hop));
  }
}

void FlowWriter::on_event(const Event& event) {
  if (event.kind == EventKind::gap) {
    gaps_.add(event, *moment_.context);
    // Unless events were asked for, gaps with nothing between them show as one.
    if (!events_ && !follows_flow()) return;
    follows_flow_ = false;
  }
  rows_->describe(event, moment_, template_);
  if (template_.text.size() == 0) return;
  set_moment({moment_.context, event.time});
  print(keep_template());
}

void FlowWriter::add_findings(Findings& findings) const {
  findings.decoded |= decoded_;
  gaps_.add_to(findings.gaps);
}

}  // namespace hwtrace::output
