#include "hwtrace/decoder.h"

#include <algorithm>
#include <limits>

#include "analysis/edge_collector.h"
#include "api/trace_state.h"
#include "base/fail.h"
#include "base/parallel.h"
#include "flow/decoder.h"

namespace hwtrace {
namespace {

constexpr std::uint64_t edge_piece_bytes = 4 << 20;
// Only between pieces can a decoder forget the code of processes that have ended.
constexpr std::uint64_t visit_piece_bytes = 8 << 20;

class VisitingSink final : public flow::Sink {
 public:
  explicit VisitingSink(FlowVisitor& visitor) : visitor_(visitor) {}

  void on_context(const flow::Context& context, Nanoseconds) override {
    if (std::exchange(context_, &context) == &context) return;
    visitor_.on_thread(
        {context.machine, context.vcpu, context.cpu, context.pid, context.tid, context.comm});
  }
  void on_hops(std::span<const flow::Hop* const> hops, Nanoseconds time) override {
    // The visitor's calls would keep the CPU from fetching several blocks at once.
    for (const flow::Hop* hop : hops) __builtin_prefetch(hop->block);
    for (const flow::Hop* hop : hops) {
      const flow::Block& block = *hop->block;
      visitor_.on_block({block.start,
                         block.last,
                         block.end,
                         hop->target,
                         time,
                         {block.sizes, block.instruction_count},
                         block.kind,
                         hop->taken,
                         block.mapping});
    }
  }
  void on_event(const Event& event) override { visitor_.on_event(event); }

 private:
  FlowVisitor& visitor_;
  const flow::Context* context_ = nullptr;
};

struct EdgeWorker {
  EdgeWorker(const flow::Scene& scene, const DecodeOptions& options) : decoder(scene, options) {}

  flow::Decoder decoder;
  analysis::EdgeCollector collector;
};

Trace trace_of_code_alone(const OpenOptions& options) {
  return Trace(std::make_shared<const Trace::State>(recording::raw_recording({}, options.trace),
                                                    options.code));
}

}  // namespace

std::string_view ExecutedBlock::symbol() const {
  const auto& mapping = *static_cast<const image::Mapping*>(place);
  const image::Symbol* found = mapping.module->symbol_at(mapping.module_address(start));
  return found != nullptr ? mapping.module->name_of(*found) : "";
}

std::string_view ExecutedBlock::module() const {
  return static_cast<const image::Mapping*>(place)->module->path();
}

void visit_flow(const Trace& trace, const DecodeOptions& options, FlowVisitor& visitor) {
  const flow::Plan plan(scene_of(trace), options.selection, flow::Order::by_time,
                        visit_piece_bytes);
  flow::Decoder decoder(scene_of(trace), {options.selection, 1, options.memo});
  VisitingSink sink(visitor);
  for (std::size_t piece = 0; piece < plan.size(); ++piece) decoder.decode(plan[piece], sink);
}

std::vector<EdgeCount> count_edges(const Trace& trace, const DecodeOptions& options) {
  const flow::Plan plan(scene_of(trace), options.selection, flow::Order::by_stream,
                        edge_piece_bytes);
  std::vector<std::optional<EdgeWorker>> workers(thread_count(options.threads));
  parallel_for(plan.size(), workers.size(), [&](std::size_t piece, unsigned index) {
    std::optional<EdgeWorker>& slot = workers[index];
    EdgeWorker& worker = slot ? *slot : slot.emplace(scene_of(trace), options);
    worker.decoder.count(plan[piece], worker.collector);
  });
  std::vector<EdgeCount> edges;
  for (std::optional<EdgeWorker>& worker : workers) {
    if (!worker) continue;
    worker->decoder.finish_counts(worker->collector);
    edges.append_range(worker->collector.edges());
  }
  return analysis::sorted_and_summed(std::move(edges));
}

struct BufferDecoder::State : EdgeWorker {
  State(const Trace& source, const recording::Stream& like)
      : EdgeWorker(scene_of(source), {.threads = 1}), trace(source), stream(like) {
    // A buffer's time stamps are not on the clock of the recording's sideband.
    stream.timed = false;
    stream.losses.clear();
  }

  const recording::Stream& stream_of(Bytes bytes) {
    stream.bytes.truncate(0);
    stream.bytes.append(bytes);
    return stream;
  }

  void count(Bytes bytes, std::span<std::uint8_t> afl_map) {
    // An exception from the caller's code reader can have left counts behind.
    if (std::exchange(counting, true)) {
      collector.begin();
      decoder.flush_counts(collector);
    }
    collector.begin(afl_map);
    decoder.count(stream_of(bytes), collector);
    decoder.flush_counts(collector);
    counting = false;
  }

  Trace trace;
  recording::Stream stream;
  bool counting = false;
};

BufferDecoder::BufferDecoder(const OpenOptions& options)
    : BufferDecoder(trace_of_code_alone(options)) {}

BufferDecoder::BufferDecoder(const Trace& trace) {
  const auto& streams = scene_of(trace).recording().streams;
  if (streams.empty() || streams.front().protocol != recording::Protocol::intel_pt) {
    fail_usage("a buffer decoder needs a recording of Intel PT to take its code from");
  }
  state_ = std::make_unique<State>(trace, streams.front());
}

BufferDecoder::BufferDecoder(BufferDecoder&&) noexcept = default;
BufferDecoder& BufferDecoder::operator=(BufferDecoder&&) noexcept = default;
BufferDecoder::~BufferDecoder() = default;

void BufferDecoder::visit(Bytes trace, FlowVisitor& visitor) {
  VisitingSink sink(visitor);
  state_->decoder.decode(state_->stream_of(trace), sink);
}

std::span<const EdgeCount> BufferDecoder::count_edges(Bytes trace) {
  state_->count(trace, {});
  return state_->collector.edges();
}

void BufferDecoder::fill_afl_map(Bytes trace, std::span<std::uint8_t> map) {
  if (map.empty() || map.size() > std::numeric_limits<std::uint32_t>::max()) {
    fail_usage("an AFL map must have from 1 byte to 4 GiB; this one has {} bytes", map.size());
  }
  state_->count(trace, map);
}

std::uint64_t BufferDecoder::gap_count() const { return state_->collector.gap_count(); }
const Event& BufferDecoder::first_gap() const { return state_->collector.first_gap(); }

}  // namespace hwtrace
