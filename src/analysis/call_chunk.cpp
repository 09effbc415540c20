#include "analysis/call_chunk.h"

#include <utility>

namespace hwtrace::analysis {

CallReader::CallReader(const FunctionTable& functions, std::deque<LongCall> long_calls, Roots roots)
    : long_calls_(std::move(long_calls)), roots_(std::move(roots)) {
  for (const Function& function : functions.all()) functions_.push_back(&function);
  std::ranges::sort(long_calls_, {}, &LongCall::serial);
}

std::optional<CallOwner> CallReader::last_owner(
    const CallChunk& chunk, const std::function<bool(const CallRow&)>& is_wanted) const {
  std::optional<CallOwner> found;
  for (auto run = chunk.runs.rbegin(); run != chunk.runs.rend() && !found; ++run) {
    read_run(chunk, *run, [&](const CallRow& row) {
      if (is_wanted(row)) found = row.owner;
      return !found;
    });
  }
  return found;
}

const CallEnd& CallReader::long_end(std::uint64_t serial) const {
  return std::ranges::lower_bound(long_calls_, serial, {}, &LongCall::serial)->end;
}

std::span<const Function* const> CallReader::roots_below(const Footing& footing) const {
  const auto roots = roots_.find(footing.stretch);
  if (roots == roots_.end()) return {};
  return std::span(roots->second).subspan(footing.roots);
}

std::vector<CallRow> CallReader::unpacked_rows(const CallRun& run) const {
  if (run.kind == CallRun::Kind::gap)
    return {{.owner = run.owner, .depth = run.depth, .kind = CallRow::Kind::gap}};
  const auto roots = roots_below(run.footing);
  std::vector<CallRow> rows;
  for (std::size_t number = roots.size(); number-- > 0;) {
    const auto depth = static_cast<std::uint32_t>(run.footing.depth + rows.size());
    rows.push_back(
        {.function = roots[number],
         .owner = run.owner,
         .start = run.start,
         .end = long_end(Stack::root_serial(run.footing.stretch, number)),
         .depth = depth,
         .indent = depth,
         .flags = run.flags,
         .changes_module = rows.empty() || rows.back().function->module != roots[number]->module});
  }
  return rows;
}

}  // namespace hwtrace::analysis
