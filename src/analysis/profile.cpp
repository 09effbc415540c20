#include "analysis/profile.h"

#include <algorithm>
#include <numeric>

namespace hwtrace::analysis {

std::uint32_t CallTree::add(std::uint32_t parent, std::uint32_t function) {
  nodes.push_back({parent, function});
  return index_[key_of(parent, function)] = static_cast<std::uint32_t>(nodes.size() - 1);
}

std::vector<Cost> CallTree::totals() const {
  std::vector<Cost> totals(nodes.size());
  for (std::size_t node = nodes.size(); node-- > 1;)
    totals[nodes[node].parent] += totals[node] += nodes[node].self;
  return totals;
}

void CallTree::walk(std::span<const std::uint32_t> ranks,
                    const std::function<bool(std::uint32_t)>& enter,
                    const std::function<void(std::uint32_t)>& leave) const {
  // The children of node N are those of `children` from `starts[N]` up to `starts[N + 1]`.
  std::vector<std::uint32_t> starts(nodes.size() + 1);
  for (std::size_t node = 1; node < nodes.size(); ++node) ++starts[nodes[node].parent];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  std::vector<std::uint32_t> children(nodes.size() - 1);
  for (std::uint32_t node = 1; node < nodes.size(); ++node)
    children[--starts[nodes[node].parent]] = node;

  std::vector<std::span<std::uint32_t>> path;
  const auto descend = [&](std::uint32_t node) {
    path.push_back(std::span(children).subspan(starts[node], starts[node + 1] - starts[node]));
    std::ranges::sort(path.back(), {},
                      [&](std::uint32_t child) { return ranks[nodes[child].function]; });
  };
  descend(0);
  while (!path.back().empty() || path.size() > 1) {
    if (path.back().empty()) {
      path.pop_back();
      leave(path.back().front());
    } else if (enter(path.back().front())) {
      descend(path.back().front());
      continue;
    }
    path.back() = path.back().subspan(1);
  }
}

std::uint32_t Profile::number_of(const Function& function) {
  const auto [entry, is_new] = numbers_.try_emplace(function, functions.size());
  if (is_new) functions.push_back(function);
  return entry->second;
}

void Profile::add_tree(const CallTree& more, std::span<const std::uint32_t> numbers) {
  std::vector<std::uint32_t> own(more.nodes.size());
  for (std::size_t node = 1; node < more.nodes.size(); ++node) {
    const CallTree::Node& other = more.nodes[node];
    own[node] = tree.child(own[other.parent], numbers[other.function]);
    tree.nodes[own[node]].calls += other.calls;
    tree.nodes[own[node]].self += other.self;
  }
}

void Profile::add(const Profile& more) {
  std::vector<std::uint32_t> numbers;
  numbers.reserve(more.functions.size());
  for (const Function& function : more.functions) numbers.push_back(number_of(function));
  add_tree(more.tree, numbers);
  for (const auto& [title, cost] : more.threads) threads[title] += cost;
  for (const auto& [title, runs] : more.guests) guests[title] += runs;
  timed |= more.timed;
}

Profile Profile::by_name() const {
  Profile named;
  std::vector<std::uint32_t> numbers;
  numbers.reserve(functions.size());
  for (const Function& function : functions) numbers.push_back(named.number_of({function.name}));
  named.add_tree(tree, numbers);
  return named;
}

std::vector<std::pair<std::string, Cost>> Profile::busiest_threads(std::size_t most) const {
  std::vector<std::pair<std::string, Cost>> sorted(threads.begin(), threads.end());
  std::ranges::stable_sort(sorted, std::greater<>(),
                           [](const auto& each) { return each.second.instructions; });
  sorted.resize(std::min(most, sorted.size()));
  return sorted;
}

std::vector<std::uint32_t> Profile::ranks() const {
  std::vector<std::uint32_t> ranks(functions.size());
  std::uint32_t rank = 0;
  for (const auto& [function, number] : numbers_) ranks[number] = rank++;
  return ranks;
}

std::vector<Profile::Totals> Profile::function_totals() const {
  const std::vector<Cost> totals = tree.totals();
  std::vector<Totals> result(functions.size());
  std::vector<std::uint32_t> open(functions.size());
  const auto enter = [&](std::uint32_t number) {
    const CallTree::Node& node = tree.nodes[number];
    Totals& sum = result[node.function];
    sum.calls += node.calls;
    sum.self += node.self;
    if (open[node.function]++ == 0) sum.total += totals[number];
    return true;
  };
  tree.walk(ranks(), enter, [&](std::uint32_t node) { --open[tree.nodes[node].function]; });
  return result;
}

}  // namespace hwtrace::analysis
