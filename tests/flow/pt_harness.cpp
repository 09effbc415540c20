#include "pt_harness.h"

#include <fmt/core.h>
#include <intel-pt.h>

#include <memory>

namespace hwtrace::test {
namespace {

int read_for_libipt(std::uint8_t* to, std::size_t size, const pt_asid*, std::uint64_t address,
                    void* context) {
  const auto& space = static_cast<const flow::Context*>(context)->space_of(address);
  const std::size_t read = space.read(address, end_of_time, {to, size});
  return read != 0 ? static_cast<int>(read) : -pte_nomap;
}

bool breaks_edge(pt_event_type type) {
  return type == ptev_enabled || type == ptev_disabled || type == ptev_async_disabled ||
         type == ptev_async_branch || type == ptev_overflow;
}

}  // namespace

void EdgeCounter::on_counts(flow::HopTable& hops) {
  hops.take_counts([&](const flow::HopCount& count) {
    if (count.arrivals == 0 || !flow::makes_edges(count.hop->block->kind)) return;
    edges[{count.hop->block->last, count.hop->target}] += count.arrivals;
  });
}

void FlowLog::on_hops(std::span<const flow::Hop* const> hops, Nanoseconds time) {
  for (const flow::Hop* hop : hops) {
    Address address = hop->block->start;
    for (std::uint32_t i = 0; i < hop->block->instruction_count;
         address += hop->block->sizes[i++]) {
      instructions.push_back(address);
    }
  }
  times.resize(instructions.size(), time);
  tids.resize(instructions.size(), tid);
}

std::vector<GapReason> FlowLog::gaps() const {
  std::vector<GapReason> reasons;
  for (const Event& event : events) {
    if (event.kind == EventKind::gap) reasons.push_back(event.reason);
  }
  return reasons;
}

std::vector<std::string> FlowLog::event_lines() const {
  std::vector<std::string> lines;
  lines.reserve(events.size());
  for (const PlacedEvent& event : events) {
    lines.push_back(fmt::format("{} {} {} {:x} {:x} {} {} {}", event.after, name_of(event.kind),
                                name_of(event.reason), event.at, event.to, event.time,
                                event.resumed, event.status));
  }
  return lines;
}

FlowLog decode_flow(const flow::Scene& scene, const DecodeOptions& options,
                    std::uint64_t piece_bytes, flow::Resume resume) {
  FlowLog log;
  flow::Decoder decoder(scene, options, resume);
  const flow::Plan plan(scene, options.selection, flow::Order::by_time, piece_bytes);
  for (std::size_t i = 0; i < plan.size(); ++i) decoder.decode(plan[i], log);
  return log;
}

EdgeCounts count_edges(const flow::Scene& scene, const DecodeOptions& options,
                       std::uint64_t piece_bytes) {
  EdgeCounter counter;
  flow::Decoder decoder(scene, options);
  const flow::Plan plan(scene, options.selection, flow::Order::by_stream, piece_bytes);
  for (std::size_t i = 0; i < plan.size(); ++i) decoder.count(plan[i], counter);
  decoder.flush_counts(counter);
  return counter.edges;
}

LibiptFlow decode_with_libipt(const flow::Scene& scene) {
  const recording::Stream& stream = scene.recording().streams.front();
  std::vector<std::uint8_t> trace(stream.bytes.size());
  stream.bytes.copy(0, trace);
  pt_config config;
  pt_config_init(&config);
  config.begin = trace.data();
  config.end = trace.data() + trace.size();
  config.errata.bdm70 = 1;
  const std::unique_ptr<pt_insn_decoder, decltype(&pt_insn_free_decoder)> owner(
      pt_insn_alloc_decoder(&config), pt_insn_free_decoder);
  pt_insn_decoder* decoder = owner.get();
  flow::Context context = *scene.locate(0, end_of_time, {}).context;
  pt_image_set_callback(pt_insn_get_image(decoder), read_for_libipt, &context);

  LibiptFlow flow;
  for (int status = 0; (status = pt_insn_sync_forward(decoder)) >= 0;) {
    bool after_branch = false;
    while (status >= 0) {
      if ((status & pts_event_pending) != 0) {
        pt_event event;
        status = pt_insn_event(decoder, &event, sizeof event);
        after_branch = after_branch && !breaks_edge(event.type);
        continue;
      }
      if ((status & pts_eos) != 0) return flow;
      pt_insn instruction{};
      status = pt_insn_next(decoder, &instruction, sizeof instruction);
      if (instruction.iclass == ptic_error) continue;
      if (after_branch) ++flow.edges[{flow.instructions.back(), instruction.ip}];
      flow.instructions.push_back(instruction.ip);
      after_branch = instruction.iclass >= ptic_call && instruction.iclass <= ptic_cond_jump;
    }
    if (status == -pte_eos) break;
    ++flow.errors;
  }
  return flow;
}

}  // namespace hwtrace::test
