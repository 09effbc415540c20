#pragma once

#include <vector>

#include "flow/sink.h"
#include "hwtrace/decoder.h"
#include "pt/unit.h"

namespace hwtrace::bench {

// Writes a flow again as hardware would with return compression, MTC and a CYC for each packet.
class Reencoder final : public FlowVisitor {
 public:
  void on_block(const ExecutedBlock& block) override {
    now_ += block.instruction_sizes.size();
    if (pending_) leave(*pending_);
    pending_ = block;
  }

  void on_event(const Event& event) override {
    if (!flow::breaks_flow(event.kind) && event.kind != EventKind::enabled) return;
    if (pending_ && event.kind != EventKind::disabled) leave(*pending_);
    pending_.reset();
    stamp();
    if (event.kind == EventKind::enabled) unit_.enable(event.at);
    if (event.kind == EventKind::disabled) unit_.disable(event.to);
    if (event.kind == EventKind::async_disabled) unit_.disable_before(event.at);
    if (event.kind == EventKind::async_branch) unit_.interrupt(event.at, event.to);
    if (event.kind == EventKind::gap) unit_.overflow();
  }

  std::vector<std::uint8_t> finish() {
    if (pending_) leave(*pending_);
    unit_.flush();
    return std::move(trace_);
  }

 private:
  static constexpr unsigned outcomes_per_packet = 6;

  void stamp() {
    unit_.time(now_);
    outcomes_ = 0;
  }

  void leave(const ExecutedBlock& block) {
    using enum BranchKind;
    if (block.kind == indirect_call || (block.kind == call && block.target != block.end))
      unit_.call(block.end);
    if (block.kind == none || block.kind == jump || block.kind == call) return;
    if (block.kind != conditional && block.kind != ret) {
      stamp();
      return unit_.indirect(block.target);
    }
    if (++outcomes_ > outcomes_per_packet) stamp();
    if (block.kind == ret) return unit_.ret(block.target);
    unit_.outcome(block.taken);
    unit_.reach(block.target);
  }

  std::vector<std::uint8_t> trace_;
  pt::Unit unit_{{.mtc = true, .cyc = true}, [this](Bytes bytes) { trace_.append_range(bytes); }};
  std::optional<ExecutedBlock> pending_;  // whether its branch has a packet depends on what follows
  Ticks now_ = 1'000'000;
  unsigned outcomes_ = 0;
};

}  // namespace hwtrace::bench
