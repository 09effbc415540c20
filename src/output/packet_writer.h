#pragma once

#include "analysis/gaps.h"
#include "flow/packet_listing.h"
#include "output/columns.h"
#include "output/ordered_text.h"

namespace hwtrace::output {

// Writes one worker's packets as rows.
class PacketWriter final : public flow::PacketSink {
 public:
  PacketWriter(const flow::Scene& scene, const RowFormat& format, const Selection& selection,
               OrderedText text);

  bool needs_time() const;
  OrderedText& text() { return text_; }
  void begin_part(const flow::StreamPart& part);
  void on_packet(const flow::ListedPacket& packet) override;
  void add_findings(Findings& findings) const;

 private:
  void add_for_people(const flow::ListedPacket& packet);
  void add_fields(const flow::ListedPacket& packet);

  const flow::Scene& scene_;
  const Selection& selection_;
  bool for_people_;
  Columns columns_;
  OrderedText text_;
  std::size_t stream_ = 0;
  bool found_any_ = false;
  analysis::GapLedger gaps_;
};

}  // namespace hwtrace::output
