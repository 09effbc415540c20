// A byte of settings, 255 bytes of code, then trace. The memo must not change the flow or the
// counts, and the counts must be those of the flow.

#include <cstdlib>
#include <map>
#include <vector>

#include "flow/decoder.h"
#include "flow/pt_counter.h"
#include "pt/encoder.h"

namespace {

using namespace hwtrace;

constexpr std::size_t head_size = 256;
constexpr Address code_address = 0x1000;

struct Digest final : flow::Sink, flow::CountSink {
  void on_context(const flow::Context&, Nanoseconds) override {}
  void on_hops(std::span<const flow::Hop* const> hops, Nanoseconds time) override {
    for (const flow::Hop* hop : hops)
      flow.insert(flow.end(), {hop->block->start, hop->block->end, hop->target, time});
    for (const flow::Hop* hop : hops) ++runs[{hop->block->start, hop->block->end}];
  }
  void on_event(const Event& event) override {
    flow.insert(flow.end(),
                {static_cast<std::uint64_t>(event.kind), event.at, event.to, event.value});
  }
  void on_counts(flow::HopTable& hops) override {
    hops.take_counts([&](const flow::HopCount& count) {
      if (count.arrivals > count.executions) std::abort();
      counted_runs[{count.hop->block->start, count.hop->block->end}] += count.executions;
      arrivals[{count.hop->block->last, count.hop->target}] += count.arrivals;
    });
  }
  void on_gap(const Event&, const flow::Context&) override {}

  std::vector<std::uint64_t> flow;
  std::map<std::pair<Address, Address>, std::uint64_t> runs, counted_runs, arrivals;
};

Digest decode_both_ways(const flow::Scene& scene, bool memo) {
  Digest digest;
  flow::Decoder decoder(scene, {.threads = 64, .memo = memo});
  decoder.decode(scene.recording().streams.front(), digest);
  decoder.count(scene.recording().streams.front(), digest);
  decoder.flush_counts(digest);
  return digest;
}

Digest count_side_by_side(const flow::Scene& scene, std::size_t memo_bytes) {
  Digest digest;
  flow::BlockStore store;
  flow::PtKnowledge knowledge(store, memo_bytes);
  const recording::Stream& stream = scene.recording().streams.front();
  flow::PtCounter(scene, {}, flow::Resume::at_next_address, knowledge)
      .count_side_by_side(stream, {0, 0, stream.bytes.size()}, 8, digest);
  knowledge.flush_counts(digest);
  return digest;
}

// The second count, which finds the phrases of the first.
Digest count_by_phrases(const flow::Scene& scene) {
  Digest digest;
  flow::BlockStore store;
  flow::PtKnowledge knowledge(store, 1 << 20);
  const Selection all;
  flow::PtCounter counter(scene, all, flow::Resume::at_next_address, knowledge);
  counter.set_phrasing(flow::Phrasing::always);
  const recording::Stream& stream = scene.recording().streams.front();
  for (int round = 0; round < 2; ++round) {
    digest = {};
    counter.count(stream, {0, 0, stream.bytes.size()}, digest);
    knowledge.flush_counts(digest);
  }
  return digest;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using pt::PacketKind;
  if (size < head_size) return 0;
  static const std::vector<std::uint8_t> opening =
      pt::encode(std::vector<pt::Packet>{{PacketKind::psb},
                                         {.kind = PacketKind::mode_exec, .value = 1},
                                         pt::ip_packet(PacketKind::fup, code_address),
                                         {PacketKind::psbend}});
  recording::Stream stream{.bytes = Rope(opening)};
  stream.bytes.append({data + head_size, size - head_size});
  stream.pt = {.cpu = CpuModel{6, std::array{0U, 0x3dU, 0x4eU, 0x55U}[data[0] & 3]},
               .clock = {3, 100, 2, 30},
               .return_compression = (data[0] & 4) != 0};
  const flow::Scene scene({.streams = {stream}},
                          {.memory = {{code_address, {data + 1, head_size - 1}}}});
  const Digest fast = decode_both_ways(scene, true);
  const Digest plain = decode_both_ways(scene, false);
  if (fast.flow != plain.flow || fast.arrivals != plain.arrivals) std::abort();
  if (fast.counted_runs != plain.counted_runs || fast.runs != fast.counted_runs) std::abort();
  const Digest phrased = count_by_phrases(scene);
  if (phrased.counted_runs != plain.counted_runs || phrased.arrivals != plain.arrivals)
    std::abort();
  const Digest swept = count_side_by_side(scene, 64 << 10);
  const Digest walked = count_side_by_side(scene, 0);
  if (swept.counted_runs != walked.counted_runs || swept.arrivals != walked.arrivals) std::abort();
  return 0;
}
