#include "analysis/profiler.h"

#include <fmt/core.h>

#include <bit>

#include "analysis/code.h"
#include "hwtrace/output.h"

namespace hwtrace::analysis {

Profiler::Profiler(const Options& options) : options_(options) { profile_.timed = options.timed; }

[[gnu::noinline]] std::uint32_t Profiler::add_function(const Function& function) {
  const std::uint32_t number =
      profile_.number_of({function.name, std::string(function.module_path()), function.start});
  entry_for(numbers_, function.id) = number + 1;
  return number;
}

inline std::uint32_t Profiler::number_of(const Function& function) {
  const bool is_known = function.id < numbers_.size() && numbers_[function.id] != 0;
  return is_known ? numbers_[function.id] - 1 : add_function(function);
}

[[gnu::noinline]] std::uint32_t Profiler::thread_node(const Thread& thread) {
  return profile_.tree.child(0, profile_.number_of({thread_name(*thread.context)}));
}

[[gnu::noinline]] std::uint32_t Profiler::new_node(std::uint32_t parent, std::uint32_t function) {
  CallTree& tree = profile_.tree;
  if (tree.nodes.size() < most_stacks) return tree.child(parent, function);
  if (more_ == 0) more_ = tree.child(0, profile_.number_of({"[more]"}));
  return tree.child(more_, function);
}

[[gnu::noinline]] Profiler::ThreadTally& Profiler::tally_of(const Thread& thread) {
  ThreadTally& tally = entry_for(threads_, thread.id);
  tally.context = thread.context;
  tally.guest = thread.guest;
  return tally;
}

// Calls mostly come in the same order as last time, and then need no lookup.
inline std::uint32_t Profiler::node_of(std::uint32_t parent, const Function& function,
                                       std::uint32_t previous) {
  CallTree& tree = profile_.tree;
  const std::uint32_t number = number_of(function);
  std::uint32_t node = tree.nodes[previous].follower;
  if (node != 0 && tree.nodes[node].parent == parent && tree.nodes[node].function == number)
      [[likely]]
    return node;
  node = tree.find(parent, number);
  if (node == 0) node = new_node(parent, number);
  return tree.nodes[previous].follower = node;
}

void Profiler::on_forest(Stack& stack, const Forest& forest) {
  const std::span calls = forest.calls;
  if (options_.with_lengths) return stack.replay(forest, calls);
  auto& nodes = profile_.tree.nodes;
  std::array<std::uint32_t, Forest::max_depth> path;
  std::uint32_t node = last_node_;
  path[calls[0].depth - 1] = stack.calls.back().mark;
  for (const WholeCall& call : calls) {
    prefetch_later_call(&call);
    const std::uint32_t parent = path[call.depth - 1];
    path[call.depth] = node = node_of(parent, *call.function, node);
    const Cost cost{call.duration, call.instructions};
    ++nodes[node].calls;
    nodes[node].self += cost;
    nodes[parent].self -= cost;
  }
  last_node_ = node;
}

void Profiler::on_enter(const Stack& stack, Call& call) {
  std::uint32_t parent = stack.calls.size() > 1 ? stack.calls.end()[-2].mark : 0;
  if (parent == 0 && options_.per_thread) parent = thread_node(*stack.thread);
  call.mark = last_node_ = node_of(parent, *call.function, last_node_);
  profile_.tree.nodes[call.mark].calls += (call.flags & entry_unseen) == 0 ? 1 : 0;
}

[[gnu::noinline]] void Profiler::add_length(const Stack& stack, const Call& call) {
  const std::uint64_t length = options_.timed ? stack.progress.elapsed - call.start.elapsed
                                              : active_cost(stack, call).instructions;
  CallLengths& lengths = entry_for(lengths_, profile_.tree.nodes[call.mark].function);
  const std::size_t bits = std::bit_width(length);
  if (bits >= lengths.by_bits.size()) lengths.by_bits.resize(bits + 1);
  ++lengths.by_bits[bits];
  lengths.longest = std::max(lengths.longest, length);
}

std::vector<CallLengths> Profiler::take_lengths() {
  lengths_.resize(numbers_.size() + 1);
  return std::move(lengths_);
}

void Profiler::on_leave(const Stack& stack, const Call& call, Ending ending) {
  if (options_.with_lengths && ending != Ending::unseen && (call.flags & entry_unseen) == 0)
    add_length(stack, call);
  const Cost cost = active_cost(stack, call);
  profile_.tree.nodes[call.mark].self += cost;
  if (stack.calls.size() > 1) {
    profile_.tree.nodes[stack.calls.end()[-2].mark].self -= cost;
  } else {
    tally_of(*stack.thread).cost += cost;
  }
}

void Profiler::on_absence(const Stack& stack, Absence kind, Nanoseconds from, Nanoseconds to) {
  if (kind != Absence::guest) return;
  ThreadTally& tally = tally_of(*stack.thread);
  if (tally.runs.exits++ != 0) tally.runs.in_host += from - tally.last_exit;
  tally.runs.in_guest += to - from;
  tally.last_exit = to;
}

Profile Profiler::take_profile(std::vector<std::string>& notes) {
  for (const ThreadTally& tally : threads_) {
    if (tally.context == nullptr) continue;
    const std::string title = printable(thread_name(*tally.context));
    profile_.threads[title] += tally.cost;
    if (tally.runs.exits == 0) continue;
    const std::string guest =
        tally.guest == nullptr
            ? ""
            : fmt::format("vm {} vcpu {}, run by ", tally.guest->machine, tally.guest->vcpu);
    profile_.guests[guest + title] += tally.runs;
  }
  if (more_ != 0) {
    notes.push_back(fmt::format(
        "the trace has over {} distinct stacks; later ones are cut to [more];FUNCTION, so totals "
        "are too low, while self costs stay exact; --time or --tid selects less",
        most_stacks));
  }
  return std::move(profile_);
}

}  // namespace hwtrace::analysis
