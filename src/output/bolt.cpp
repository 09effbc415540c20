#include <algorithm>
#include <vector>

#include "analysis/code.h"
#include "analysis/edge_collector.h"
#include "base/number_map.h"
#include "output/coverage.h"

namespace hwtrace::output {

namespace {

bool stays_in_function(const analysis::Counts::Block& block,
                       std::span<const analysis::Counts::Block> all) {
  const auto next = std::ranges::lower_bound(all, block.end(), {}, &analysis::Counts::Block::start);
  return next != all.end() && next->start == block.end() && next->function == block.function;
}

void write_sums(std::vector<EdgeCount> counts, std::string_view head, std::string_view tail,
                Output& out) {
  TextBuffer text;
  for (const EdgeCount& sum : analysis::sorted_and_summed(std::move(counts))) {
    text.add(head);
    text.add_hex(sum.from);
    text.add(' ');
    text.add_hex(sum.to);
    text.add(' ');
    text.add_decimal(sum.count);
    text.add(tail);
    drain(text, out);
  }
  out.write(text.view());
}

}  // namespace

// "B from to count mispredictions" is a taken branch, and "F first last count" a run of
// instructions, which BOLT turns into the edges between the basic blocks inside it.
void write_bolt(const analysis::Counts& counts, std::uint32_t module, Output& out) {
  std::vector<EdgeCount> branches;
  std::vector<EdgeCount> runs;
  NumberMap<Address, Address> calls;  // by return address
  const auto blocks = counts.blocks_of(module);
  for (const analysis::Counts::Block& block : blocks) {
    // BOLT has no basic blocks for the PLT.
    if (analysis::is_stub_name(counts.functions[block.function].name)) continue;
    // A block that was cut short runs on into the next.
    const bool runs_on = block.kind == BranchKind::none || block.kind == BranchKind::syscall;
    runs.push_back({block.start,
                    runs_on && stays_in_function(block, blocks) ? block.end() : block.last(),
                    block.count});
    if (analysis::is_call(block.kind)) calls[block.end()] = block.last();
  }
  for (const analysis::Counts::Edge& edge : counts.edges) {
    const Address from = edge.module == module ? edge.from : 0;
    const Address to = edge.to_module == module ? edge.to : 0;
    if (edge.kind == BranchKind::ret) {
      if (const auto call = calls.find(to); call != calls.end())
        runs.push_back({call->second, to, edge.count});
    } else if (from != 0 || to != 0) {
      (edge.taken ? branches : runs).push_back({from, to, edge.count});
    }
  }

  std::erase_if(runs, [](const EdgeCount& run) { return run.from == run.to; });
  write_sums(std::move(branches), "B ", " 0\n", out);
  write_sums(std::move(runs), "F ", "\n", out);
}

}  // namespace hwtrace::output
