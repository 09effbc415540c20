#pragma once

#include <map>
#include <string>
#include <vector>

#include "flow/decoder.h"
#include "flow/hop_table.h"

namespace hwtrace::test {

using EdgeCounts = std::map<std::pair<Address, Address>, std::uint64_t>;

// All that a Sink is given, instruction by instruction.
struct FlowLog final : flow::Sink {
  struct PlacedEvent : Event {
    std::size_t after = 0;  // instructions
  };

  void on_context(const flow::Context& context, Nanoseconds) override { tid = context.tid; }
  void on_hops(std::span<const flow::Hop* const> hops, Nanoseconds time) override;
  void on_event(const Event& event) override { events.push_back({event, instructions.size()}); }

  std::vector<GapReason> gaps() const;
  // Of the events, for comparing two runs.
  std::vector<std::string> event_lines() const;

  std::vector<Address> instructions;
  std::vector<Nanoseconds> times;
  std::vector<std::int32_t> tids;
  std::vector<PlacedEvent> events;
  std::int32_t tid = -1;
};

struct EdgeCounter final : flow::CountSink {
  void on_counts(flow::HopTable& hops) override;
  void on_gap(const Event&, const flow::Context&) override {}

  EdgeCounts edges;
};

inline constexpr std::uint64_t one_piece = std::uint64_t{1} << 40;

FlowLog decode_flow(const flow::Scene& scene, const DecodeOptions& options = {},
                    std::uint64_t piece_bytes = one_piece,
                    flow::Resume resume = flow::Resume::at_next_address);

EdgeCounts count_edges(const flow::Scene& scene, const DecodeOptions& options = {},
                       std::uint64_t piece_bytes = one_piece);

struct LibiptFlow {
  std::vector<Address> instructions;
  EdgeCounts edges;
  int errors = 0;
};

// libipt's instruction decoder on the first stream of a scene, with the scene's code.
LibiptFlow decode_with_libipt(const flow::Scene& scene);

}  // namespace hwtrace::test
