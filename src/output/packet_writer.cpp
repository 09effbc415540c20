#include "output/packet_writer.h"

#include <fmt/core.h>

#include <array>

namespace hwtrace::output {
namespace {

enum PacketField : std::size_t {
  offset_field,
  kind_field,
  payload_field,
  time_field,
  stream_field,
  cpu_field,
  tid_field
};
constexpr auto packet_fields =
    std::to_array<std::string_view>({"offset", "kind", "payload", "time", "stream", "cpu", "tid"});

}  // namespace

PacketWriter::PacketWriter(const flow::Scene& scene, const RowFormat& format,
                           const Selection& selection, OrderedText text)
    : scene_(scene),
      selection_(selection),
      for_people_(format.for_people()),
      columns_(format, packet_fields, 3),
      text_(std::move(text)) {}

bool PacketWriter::needs_time() const {
  return columns_.has(time_field) || selection_.from != 0 || selection_.to != end_of_time;
}

void PacketWriter::begin_part(const flow::StreamPart& part) {
  stream_ = part.stream;
  const auto& streams = scene_.recording().streams;
  if (!for_people_ || part.begin != 0 || streams.size() == 1) return;
  const recording::Stream& stream = streams[stream_];
  const bool per_cpu = stream.cpu != -1;
  text_.add(fmt::format("stream {}: {} {}\n", stream_, per_cpu ? "CPU" : "thread",
                        per_cpu ? stream.cpu : stream.tid));
}

void PacketWriter::add_for_people(const flow::ListedPacket& packet) {
  constexpr std::size_t offset_width = 10;
  constexpr std::size_t kind_width = 11;
  char* const row = text_.room(overrun + packet.kind.size() + packet.payload.size());
  char* const offset_end = put_hex(row, packet.offset);
  std::memset(offset_end, ' ', 32);
  char* const kind = std::max(row + offset_width, offset_end + 1);
  char* end = put(kind, packet.kind);
  if (!packet.payload.empty()) {
    *end = ' ';
    end = put(std::max(kind + kind_width, end + 1), packet.payload);
  }
  *end = '\n';
  text_.end_at(end + 1);
}

void PacketWriter::add_fields(const flow::ListedPacket& packet) {
  const recording::Stream& stream = scene_.recording().streams[stream_];
  columns_.add_row(text_, [&](std::size_t field, const Cell& cell) {
    // Both texts are printable as they are.
    const auto add_text = [&](std::string_view text) {
      columns_.json() ? cell.text(text) : text_.add(text);
    };
    switch (field) {
      case offset_field:
        return cell.hex(packet.offset);
      case kind_field:
        return add_text(packet.kind);
      case payload_field:
        return add_text(packet.payload);
      case time_field:
        return cell.number(packet.time);
      case stream_field:
        return cell.number(stream_);
      default:
        return cell.signed_number(field == cpu_field ? stream.cpu : stream.tid);
    }
  });
}

void PacketWriter::on_packet(const flow::ListedPacket& packet) {
  if (packet.gap != GapReason::none) {
    gaps_.add({.reason = packet.gap, .offset = packet.offset},
              *scene_.locate(stream_, end_of_time, {}).context);
  } else if (packet.time < selection_.from || packet.time >= selection_.to) {
    return;
  }
  found_any_ = found_any_ || packet.gap == GapReason::none;
  for_people_ ? add_for_people(packet) : add_fields(packet);
  text_.drain();
}

void PacketWriter::add_findings(Findings& findings) const {
  findings.decoded = findings.decoded || found_any_;
  gaps_.add_to(findings.gaps);
}

}  // namespace hwtrace::output
