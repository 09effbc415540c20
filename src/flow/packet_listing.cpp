#include "flow/packet_listing.h"

#include <algorithm>
#include <charconv>

#include "flow/coresight.h"
#include "flow/time_index.h"
#include "pt/clock.h"
#include "pt/packet_reader.h"
#include "pt/sync.h"

namespace hwtrace::flow {
namespace {

using pt::PacketKind;

// Gives pt::payload_text(), without formatting anew for the packets that make up most of a trace.
class PayloadTexts {
 public:
  std::string_view of(const pt::Packet& packet) {
    if (pt::carries_ip(packet.kind) && packet.extra != 0) {
      last_ip_ = pt::packet_address(packet, last_ip_);
      return hex(last_ip_);
    }
    if (packet.kind == PacketKind::cyc || packet.kind == PacketKind::mtc) return hex(packet.value);
    if (packet.kind == PacketKind::pad) return "";
    if (packet.kind == PacketKind::psb || packet.kind == PacketKind::ovf) last_ip_ = 0;
    std::string& text =
        packet.kind == PacketKind::tnt8 ? short_tnts_[1U << packet.extra | packet.value] : other_;
    if (text.empty() || &text == &other_) text = pt::payload_text(packet, last_ip_);
    return text;
  }

 private:
  std::string_view hex(std::uint64_t value) {
    return {digits_.data(), std::to_chars(digits_.begin(), digits_.end(), value, 16).ptr};
  }

  Address last_ip_ = 0;
  std::array<char, 16> digits_ = {};
  std::array<std::string, 128> short_tnts_;
  std::string other_;
};

// Lists a stretch of a stream that has no loss inside it.
void list_stretch(const Scene& scene, std::size_t index, const Rope& trace, std::uint64_t begin,
                  std::uint64_t end, bool with_time, PacketSink& sink) {
  const recording::Stream& stream = scene.recording().streams[index];
  const pt::Errata errata = pt::errata_of(stream.pt.cpu);
  const TimeIndex times(scene, index, stream);
  pt::Clock clock(stream.pt.clock, errata);
  PayloadTexts payloads;
  ListedPacket listed;
  for (pt::PacketReader reader(trace, begin, errata); !reader.at_end();) {
    listed.offset = reader.offset();
    const pt::Packet packet = reader.next();
    if (packet.kind == PacketKind::psb && listed.offset >= end) return;
    if (with_time) clock.apply(packet);
    if (pt::carries_time(packet.kind) && clock.has_tsc()) {
      listed.time = stream.time.to_nanoseconds(clock.ticks() +
                                               times.correction(clock.ticks(), listed.time, {}));
    }
    listed.kind = name_of(packet.kind);
    listed.payload = payloads.of(packet);
    listed.gap = packet.kind == PacketKind::invalid ? GapReason::bad_packet : GapReason::none;
    sink.on_packet(listed);
  }
}

}  // namespace

void list_packets(const Scene& scene, const StreamPart& part, const PacketListing& listing,
                  PacketSink& sink) {
  const recording::Stream& stream = scene.recording().streams[part.stream];
  if (stream.protocol == recording::Protocol::coresight)
    return list_coresight_packets(stream, sink);
  const Rope& trace = stream.bytes;
  std::uint64_t begin = part.begin == 0 && listing.from_start ? 0 : pt::find_psb(trace, part.begin);
  if (part.begin != 0 && begin >= std::min(part.end, trace.size())) return;
  const std::uint64_t end = pt::find_psb(trace, part.end);
  auto loss =
      part.begin == 0 ? stream.losses.begin() : std::ranges::upper_bound(stream.losses, begin);
  for (Rope before_loss; loss != stream.losses.end() && *loss <= end; ++loss) {
    while (before_loss.size() < std::min(*loss, trace.size())) {
      before_loss.append(trace.contiguous_at(before_loss.size()));
    }
    before_loss.truncate(*loss);
    list_stretch(scene, part.stream, before_loss, begin, part.end, listing.with_time, sink);
    sink.on_packet({.offset = *loss, .kind = "lost", .gap = GapReason::data_lost});
    begin = pt::find_psb(trace, *loss);
  }
  list_stretch(scene, part.stream, trace, begin, part.end, listing.with_time, sink);
}

}  // namespace hwtrace::flow
