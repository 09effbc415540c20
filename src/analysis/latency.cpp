#include "analysis/latency.h"

#include <algorithm>
#include <bit>

namespace hwtrace::analysis {
namespace {

// Past this many distinct durations, new ones keep only their leading bits.
constexpr std::size_t most_exact_bins = 1 << 18;
constexpr int leading_bits = 12;
constexpr std::size_t most_dissected_stacks = 100'000;
constexpr std::uint32_t not_dissected = ~0U;

Cost elapsed_cost(const Stack& stack, const Progress& start) {
  return {stack.progress.elapsed - start.elapsed, stack.progress.instructions - start.instructions};
}

}  // namespace

void LatencyMeter::on_enter(const Stack& stack, Call& call) {
  if (!query_.matches(*call.function)) return;
  std::vector<OpenCall>& open = entry_for(open_, stack.id);
  if ((call.flags & entry_unseen) != 0 || open.size() == Stack::max_depth) {
    ++incomplete;
  } else {
    open.push_back({stack.calls.size(), call.serial, call.start});
  }
}

void LatencyMeter::on_leave(const Stack& stack, const Call& /*call*/, Ending ending) {
  if (ending == Ending::replaced || stack.id >= open_.size()) return;
  for (auto& open = open_[stack.id]; !open.empty() && open.back().depth == stack.calls.size();
       open.pop_back()) {
    const OpenCall& call = open.back();
    if (ending == Ending::unseen) {
      ++incomplete;
    } else {
      add({call.serial, stack.thread->context, call.start.now, stack.progress.now,
           elapsed_cost(stack, call.start)});
    }
  }
}

void LatencyMeter::add(const TimedCall& call) {
  const std::uint64_t amount = amount_of(call.cost);
  total += amount;
  const int dropped = bins_.size() < most_exact_bins
                          ? 0
                          : std::max(0, static_cast<int>(std::bit_width(amount)) - leading_bits);
  Bin& bin = bins_[amount >> dropped << dropped];
  // A call from the middle of the run is more typical than the first, which may bind symbols.
  if (std::has_single_bit(++bin.calls)) bin.example = call;

  const auto is_slower = [&](const TimedCall& one, const TimedCall& other) {
    return std::pair(amount_of(one.cost), one.cost.instructions) >
           std::pair(amount_of(other.cost), other.cost.instructions);
  };
  if (slowest.size() == std::max<std::size_t>(slowest_kept_, 1)) {
    if (!is_slower(call, slowest.back())) return;
    slowest.pop_back();
  }
  slowest.insert(std::ranges::upper_bound(slowest, call, is_slower), call);
}

std::vector<LatencyMeter::Bin> LatencyMeter::bins() const {
  std::vector<Bin> sorted;
  sorted.reserve(bins_.size());
  for (const auto& [amount, bin] : bins_) sorted.push_back({amount, bin.calls, bin.example});
  std::ranges::sort(sorted, {}, &Bin::amount);
  return sorted;
}

CallDissector::CallDissector(std::span<const TimedCall> calls) {
  for (const TimedCall& call : calls) dissections.push_back({call});
  for (Dissection& each : dissections) {
    each.tree.nodes[0] = {.calls = 1, .self = each.call.cost};
    wanted_.emplace(each.call.serial, &each.tree);
  }
}

void CallDissector::on_enter(const Stack& stack, Call& call) {
  for (Watch& watch : watches_) {
    if (watch.stack != stack.id) continue;
    CallTree& tree = *watch.tree;
    const std::uint32_t parent = watch.path.empty() ? 0 : watch.path.back();
    std::uint32_t node = parent == not_dissected ? 0 : tree.find(parent, call.function->id);
    if (node == 0 && parent != not_dissected && tree.nodes.size() < most_dissected_stacks)
      node = tree.child(parent, call.function->id);
    watch.path.push_back(node != 0 ? node : not_dissected);
  }
  while (!wanted_.empty() && wanted_.begin()->first == call.serial) {
    watches_.push_back({wanted_.begin()->second, stack.id, stack.calls.size()});
    wanted_.erase(wanted_.begin());
  }
}

void CallDissector::on_leave(const Stack& stack, const Call& call, Ending ending) {
  if (watches_.empty()) return;
  for (Watch& watch : watches_) {
    if (watch.stack != stack.id || watch.path.empty()) continue;
    if (watch.path.back() != not_dissected) {
      CallTree::Node& node = watch.tree->nodes[watch.path.back()];
      ++node.calls;
      node.self += elapsed_cost(stack, call.start);
    }
    watch.path.pop_back();
  }
  if (ending == Ending::replaced) return;
  std::erase_if(watches_, [&](const Watch& watch) {
    return watch.stack == stack.id && watch.depth == stack.calls.size();
  });
}

}  // namespace hwtrace::analysis
