// A trace unit's registers, 64 bytes of code, then its trace: for OpenCSD and what guards it.

#include "base/cursor.h"
#include "flow/coresight.h"

namespace {

using namespace hwtrace;

struct Ignored final : flow::Sink, flow::PacketSink {
  void on_context(const flow::Context&, Nanoseconds) override {}
  void on_hops(std::span<const flow::Hop* const>, Nanoseconds) override {}
  void on_event(const Event&) override {}
  void on_packet(const flow::ListedPacket&) override {}
};

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) try {
  using recording::TraceUnit;
  Cursor in({data, size}, "the input");
  const auto [settings, config, id0, id1, id2, id8] = in.read<std::array<std::uint32_t, 6>>();
  const bool framed = (settings & 4) != 0;
  std::vector<TraceUnit> units(2, {.kind = static_cast<TraceUnit::Kind>(settings & 3),
                                   .cpu = 0,
                                   .trace_id = 0x10,
                                   .is_microcontroller = (settings & 8) != 0,
                                   .config = config,
                                   .id = {id0, id1, id2, 0, 0, 0, 0, 0, id8},
                                   .architecture = 0x47705a13});
  units[1].trace_id = 0x11;

  recording::Recording recording{.dumps = {{0, {0x1000, in.take(64), "code"}}}};
  recording.streams.push_back({.protocol = recording::Protocol::coresight,
                               .cpu = 0,
                               .bytes = Rope(in.rest()),
                               .coresight = {std::make_shared<const std::vector<TraceUnit>>(units),
                                             {{0, in.remaining(), framed, 0}}}});
  const flow::Scene scene(std::move(recording), {});
  Ignored sink;
  if (settings >> 8 == 1) {
    flow::list_coresight_packets(scene.recording().streams[0], sink);
  } else {
    flow::BlockStore store;
    flow::ArmCode code(store);
    flow::make_coresight_decoder(scene, 0, code, sink)->advance(end_of_time);
  }
  return 0;
} catch (const hwtrace::Error&) {
  return 0;
}
