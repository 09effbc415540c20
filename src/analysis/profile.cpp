#include "analysis/profile.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

namespace hwtrace::analysis {

void CallTree::add_to_index(std::uint32_t node) {
  const std::uint32_t hash = hash_of(nodes[node].parent, nodes[node].function);
  const std::size_t mask = index_.size() - 1;
  std::size_t place = hash;
  while (index_[place & mask] != 0) ++place;
  index_[place & mask] = node | (hash & ~mask);
}

std::uint32_t CallTree::add(std::uint32_t parent, std::uint32_t function) {
  const auto node = static_cast<std::uint32_t>(nodes.size());
  if (2 * nodes.size() > index_.size()) {
    index_ = LargeVector<std::uint32_t>(std::bit_ceil(2 * nodes.size()));
    for (std::uint32_t old = 1; old < node; ++old) add_to_index(old);
  }
  make_room(nodes, node + 1);
  nodes.push_back({parent, function});
  add_to_index(node);
  return node;
}

std::vector<Cost> CallTree::totals() const {
  std::vector<Cost> totals(nodes.size());
  for (std::size_t node = nodes.size(); node-- > 1;)
    totals[nodes[node].parent] += totals[node] += nodes[node].self;
  return totals;
}

void CallTree::walk(std::span<const std::uint32_t> ranks,
                    const std::function<bool(std::span<const std::uint32_t>)>& enter,
                    const std::function<void(std::uint32_t)>& leave) const {
  // The children of node N are those of `children` from `starts[N]` up to `starts[N + 1]`.
  std::vector<std::uint32_t> starts(nodes.size() + 1);
  for (std::size_t node = 1; node < nodes.size(); ++node) ++starts[nodes[node].parent];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  std::vector<std::uint32_t> children(nodes.size() - 1);
  for (std::uint32_t node = 1; node < nodes.size(); ++node)
    children[--starts[nodes[node].parent]] = node;

  // What is yet to be visited, the next last. Each open level has its first node and its floor.
  std::vector<std::pair<std::uint32_t, std::uint32_t>> due;  // rank and node
  std::vector<std::pair<std::uint32_t, std::size_t>> path;
  std::vector<std::uint32_t> alike = {0};
  const auto descend = [&] {
    const std::size_t floor = path.emplace_back(alike[0], due.size()).second;
    for (const std::uint32_t node : alike) {
      for (std::uint32_t i = starts[node]; i != starts[node + 1]; ++i)
        due.emplace_back(ranks[nodes[children[i]].function], children[i]);
    }
    std::ranges::sort(std::span(due).subspan(floor), std::greater<>());
  };
  descend();
  while (!due.empty() || path.size() > 1) {
    const auto [first_node, floor] = path.back();
    if (due.size() == floor) {
      leave(first_node);
      path.pop_back();
      continue;
    }
    alike.clear();
    const std::uint32_t rank = due.back().first;
    for (; due.size() > floor && due.back().first == rank; due.pop_back())
      alike.push_back(due.back().second);
    if (enter(alike)) descend();
  }
}

std::uint32_t Profile::number_of(const Function& function) {
  const auto [entry, is_new] = numbers_.try_emplace(function, functions.size());
  if (is_new) functions.push_back(function);
  return entry->second;
}

void Profile::add(const Profile& more) {
  std::vector<std::uint32_t> numbers;
  numbers.reserve(more.functions.size());
  for (const Function& function : more.functions) numbers.push_back(number_of(function));
  std::vector<std::uint32_t> own(more.tree.nodes.size());
  for (std::size_t node = 1; node < own.size(); ++node) {
    const CallTree::Node& other = more.tree.nodes[node];
    own[node] = tree.child(own[other.parent], numbers[other.function]);
    tree.nodes[own[node]].calls += other.calls;
    tree.nodes[own[node]].self += other.self;
  }
  for (const auto& [title, cost] : more.threads) threads[title] += cost;
  for (const auto& [title, runs] : more.guests) guests[title] += runs;
  timed |= more.timed;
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

std::vector<std::uint32_t> Profile::name_ranks() const {
  std::vector<std::uint32_t> ranks(functions.size());
  std::uint32_t rank = 0;
  std::string_view name;
  for (const auto& [function, number] : numbers_) {
    if (std::exchange(name, function.name) != function.name) ++rank;
    ranks[number] = rank;
  }
  return ranks;
}

std::vector<Profile::Totals> Profile::function_totals() const {
  const std::vector<Cost> totals = tree.totals();
  std::vector<Totals> result(functions.size());
  std::vector<std::uint32_t> open(functions.size());
  const auto enter = [&](std::span<const std::uint32_t> alone) {
    const std::uint32_t number = alone[0];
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
