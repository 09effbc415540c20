#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "analysis/code.h"
#include "output/coverage.h"

namespace hwtrace::output {

// "B from to count mispredictions" is a taken branch, and "F first last count" a run of
// instructions, which BOLT turns into the edges between the basic blocks inside it.
void write_bolt(const analysis::Counts& counts, std::uint32_t module, Output& out) {
  using Pair = std::pair<Address, Address>;
  std::map<Pair, std::uint64_t> branches;
  std::map<Pair, std::uint64_t> runs;
  std::map<Address, Address> calls;  // by return address
  for (const analysis::Counts::Block& block : counts.blocks_of(module)) {
    // BOLT has no basic blocks for the PLT.
    if (analysis::is_stub_name(counts.functions[block.function].name)) continue;
    // A block that was cut short runs on into the next.
    const bool runs_on = block.kind == BranchKind::none || block.kind == BranchKind::syscall;
    const auto next = std::ranges::lower_bound(counts.blocks_of(module), block.end(), {},
                                               &analysis::Counts::Block::start);
    const bool stays = next != counts.blocks_of(module).end() && next->start == block.end() &&
                       next->function == block.function;
    runs[{block.start, runs_on && stays ? block.end() : block.last()}] += block.count;
    if (analysis::is_call(block.kind)) calls[block.end()] = block.last();
  }
  for (const analysis::Counts::Edge& edge : counts.edges) {
    const Address from = edge.module == module ? edge.from : 0;
    const Address to = edge.to_module == module ? edge.to : 0;
    if (edge.kind == BranchKind::ret) {
      if (const auto call = calls.find(to); call != calls.end())
        runs[{call->second, to}] += edge.count;
    } else if (from != 0 || to != 0) {
      (edge.taken ? branches : runs)[{from, to}] += edge.count;
    }
  }

  TextBuffer text;
  for (const auto& [ends, count] : branches)
    text.add(fmt::format("B {:x} {:x} {} 0\n", ends.first, ends.second, count));
  for (const auto& [ends, count] : runs) {
    if (ends.first != ends.second)
      text.add(fmt::format("F {:x} {:x} {}\n", ends.first, ends.second, count));
  }
  out.write(text.view());
}

}  // namespace hwtrace::output
