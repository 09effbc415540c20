#include "analysis/counts.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "analysis/code.h"
#include "base/bytes.h"
#include "base/number_map.h"
#include "base/sorted_order.h"

namespace hwtrace::analysis {
namespace {

// Adds `more` to `items`, sorted and with one item for each key. Returns each old position's new
// one, those of `more` last. rank_of() gives the first two parts of key().
template <typename T, typename RankOf, typename Key, typename Join>
LargeVector<std::uint32_t> unite(LargeVector<T>& items, LargeVector<T> more, RankOf rank_of,
                                 Key key, Join join) {
  if (items.empty()) items.swap(more);
  const std::size_t count = items.size() + more.size();
  const auto item = [&](std::size_t index) -> T& {
    return index < items.size() ? items[index] : more[index - items.size()];
  };
  LargeVector<std::uint32_t> positions(count);
  const auto is_unordered = [&](const T& a, const T& b) { return !(key(a) < key(b)); };
  if (more.empty() && std::ranges::adjacent_find(items, is_unordered) == items.end()) {
    std::iota(positions.begin(), positions.end(), 0);
    return positions;
  }

  LargeVector<Rank> order =
      sorted_order(count, [&](std::size_t index) { return rank_of(item(index)); });
  for (auto first = order.begin(), last = first; first != order.end(); first = last) {
    while (++last != order.end() && last->group == first->group && last->value == first->value) {
    }
    if (last - first > 1)
      std::ranges::sort(first, last, {}, [&](const Rank& rank) { return key(item(rank.index)); });
  }
  LargeVector<T> united;
  united.reserve(count);
  for (const Rank& rank : order) {
    if (united.empty() || key(united.back()) != key(item(rank.index))) {
      united.push_back(std::move(item(rank.index)));
    } else {
      join(united.back(), item(rank.index));
    }
    positions[rank.index] = static_cast<std::uint32_t>(united.size() - 1);
  }
  items = std::move(united);
  return positions;
}

template <typename T>
std::span<const T> of_module(const LargeVector<T>& items, std::uint32_t module) {
  return {std::ranges::lower_bound(items, module, {}, &T::module),
          std::ranges::upper_bound(items, module, {}, &T::module)};
}

void renumber_modules(Counts& counts, std::span<const std::uint32_t> numbers) {
  for (auto& function : counts.functions) function.module = numbers[function.module];
  for (auto& block : counts.blocks) block.module = numbers[block.module];
  for (auto& edge : counts.edges) {
    edge.module = numbers[edge.module];
    edge.to_module = numbers[edge.to_module];
  }
}

using PointerMap = NumberMap<const void*, std::uint32_t>;

class CountsBuilder {
 public:
  explicit CountsBuilder(bool with_symbols) : with_symbols_(with_symbols) {}

  void add_edge(const flow::HopCount& count) {
    const flow::Block& block = *count.hop->block;
    if (count.arrivals == 0 || !flow::makes_edges(block.kind)) return;
    counts.edges.push_back({number_of(*block.mapping->module),
                            block.mapping->module_address(block.last),
                            number_of(*count.target_mapping->module),
                            count.target_mapping->module_address(count.hop->target), block.kind,
                            count.hop->taken, count.arrivals});
  }

  // Splits it where it runs on into another function.
  void add_block(const flow::Block& block, std::uint64_t count) {
    const image::Module& module = *block.mapping->module;
    Address start = block.mapping->module_address(block.start);
    const Address last = block.mapping->module_address(block.last);
    for (Bytes sizes = sizes_of(block); !sizes.empty();) {
      const image::SymbolSpan span = symbols_.find(module, start);
      Address end = start;
      std::size_t length = span.contains(last) ? sizes.size() : 0;
      while (length < sizes.size() && symbols_.find(module, end).symbol == span.symbol)
        end += sizes[length++];
      counts.blocks.push_back({number_of(module), start, number_of(module, span.symbol),
                               std::string(as_text(sizes.first(length))),
                               length == sizes.size() ? block.kind : BranchKind::none, block.isa,
                               count});
      sizes = sizes.subspan(length);
      start = end;
    }
  }

  Counts counts;

 private:
  std::uint32_t number_of(const image::Module& module) {
    const auto [entry, is_new] = modules_.try_emplace(&module, counts.modules.size());
    if (is_new) {
      const auto is_function = [](const auto& each) { return each.kind != image::SymbolKind::plt; };
      const auto functions =
          with_symbols_ ? std::ranges::count_if(module.symbols(), is_function) : 0;
      const Bytes id = module.build_id();
      counts.modules.push_back({module.path(),
                                {id.begin(), id.end()},
                                module.base(),
                                static_cast<std::uint64_t>(functions),
                                &module});
    }
    return entry->second;
  }

  std::uint32_t number_of(const image::Module& module, const image::Symbol* symbol) {
    const auto [entry, is_new] = functions_.try_emplace(
        symbol != nullptr ? static_cast<const void*>(symbol) : &module, counts.functions.size());
    if (is_new) {
      counts.functions.push_back(
          {number_of(module), symbol != nullptr ? symbol->start : no_address,
           std::string(symbol != nullptr ? module.name_of(*symbol) : "[unknown]")});
    }
    return entry->second;
  }

  bool with_symbols_;
  image::SymbolFinder symbols_;
  PointerMap modules_;
  PointerMap functions_;  // by symbol; by module for code without one
};

}  // namespace

Address Counts::Block::end() const {
  const Bytes bytes = text_bytes(sizes);
  return std::accumulate(bytes.begin(), bytes.end(), start);
}

void Counts::add(Counts more) {
  const std::size_t own_modules = modules.size();
  const auto module_numbers = unite(
      modules, std::move(more.modules), [](const Module&) { return Rank(); },
      [](const Module& each) { return std::tie(each.path, each.build_id); },
      [](Module& kept, const Module& other) {
        kept.base = std::min(kept.base, other.base);
        kept.function_count = std::max(kept.function_count, other.function_count);
      });
  renumber_modules(*this, module_numbers);
  renumber_modules(more, std::span(module_numbers).subspan(own_modules));

  const std::size_t own_functions = functions.size();
  const auto function_numbers = unite(
      functions, std::move(more.functions),
      [](const Function& each) { return Rank{each.start, each.module}; },
      [](const Function& each) { return std::tie(each.module, each.start, each.name); },
      [](Function&, const Function&) {});
  for (Block& block : blocks) block.function = function_numbers[block.function];
  for (Block& block : more.blocks)
    block.function = function_numbers[own_functions + block.function];

  const auto add_count = [](auto& kept, const auto& other) { kept.count += other.count; };
  unite(
      blocks, std::move(more.blocks), [](const Block& b) { return Rank{b.start, b.module}; },
      [](const Block& b) {
        return std::tie(b.module, b.start, b.function, b.sizes, b.kind, b.isa);
      },
      add_count);
  unite(
      edges, std::move(more.edges), [](const Edge& e) { return Rank{e.from, e.module}; },
      [](const Edge& e) { return std::tie(e.module, e.from, e.to_module, e.to); },
      [&](Edge& kept, const Edge& other) {
        add_count(kept, other);
        kept.kind = std::min(kept.kind, other.kind);
        kept.taken &= other.taken;
      });
}

void Counts::keep_modules(std::span<const std::string> names) {
  std::vector<bool> kept;
  kept.reserve(modules.size());
  for (const Module& module : modules) kept.push_back(selects_module(names, module.path));
  std::erase_if(blocks, [&](const Block& block) { return !kept[block.module]; });
  std::erase_if(edges, [&](const Edge& edge) { return !kept[edge.module]; });
}

std::vector<std::uint32_t> Counts::own_modules(bool with_system) const {
  std::vector<std::uint32_t> all;
  std::vector<std::uint32_t> own;
  for (std::uint32_t module = 0; module < modules.size(); ++module) {
    if (blocks_of(module).empty()) continue;
    all.push_back(module);
    if (!is_system_module(modules[module].path)) own.push_back(module);
  }
  return with_system || own.empty() ? all : own;
}

std::span<const Counts::Block> Counts::blocks_of(std::uint32_t module) const {
  return of_module(blocks, module);
}

std::span<const Counts::Edge> Counts::edges_of(std::uint32_t module) const {
  return of_module(edges, module);
}

void CountCollector::on_counts(flow::HopTable& hops) {
  CountsBuilder builder(with_blocks_);
  builder.counts.edges.reserve(hops.size());
  std::vector<std::pair<const flow::Block*, std::uint64_t>> blocks;  // by Block::id
  hops.take_counts([&](const flow::HopCount& count) {
    decoded_ = true;
    builder.add_edge(count);
    if (!with_blocks_) return;
    auto& [block, executions] = entry_for(blocks, count.hop->block->id);
    block = count.hop->block;
    executions += count.executions;
  });
  builder.counts.blocks.reserve(blocks.size());
  for (const auto& [block, executions] : blocks) {
    if (executions != 0) builder.add_block(*block, executions);
  }
  counts_.add(std::move(builder.counts));
}

void CountCollector::add_findings(Findings& findings) const {
  findings.decoded |= decoded_;
  gaps_.add_to(findings.gaps);
}

InstructionCounts::InstructionCounts(std::span<const Counts::Block> blocks) {
  for_each_counted_instruction(blocks, [&](const Entry& entry) { entries_.push_back(entry); });
}

std::span<const InstructionCounts::Entry> InstructionCounts::in(Address start, Address end) const {
  const auto first = std::ranges::lower_bound(entries_, start, {}, &Entry::address);
  return {first, std::ranges::lower_bound(first, entries_.end(), end, {}, &Entry::address)};
}

std::uint64_t InstructionCounts::most_in(Address start, Address end) const {
  std::uint64_t most = 0;
  for (const Entry& entry : in(start, end)) most = std::max(most, entry.count);
  return most;
}

std::vector<FunctionCounts> function_counts(const Counts& counts) {
  std::vector<FunctionCounts> result(counts.functions.size());
  std::vector<std::uint64_t> loops(counts.functions.size());
  const Counts::Edge* last_loop = nullptr;
  for (const Counts::Block& block : counts.blocks) {
    const Address entry = counts.functions[block.function].start;
    result[block.function].instructions += block.count * block.sizes.size();
    if (block.start == entry) result[block.function].entries += block.count;
    if (block.kind != BranchKind::conditional && block.kind != BranchKind::jump) continue;
    // A loop whose head is the function's first instruction does not enter the function anew.
    const auto key = [](const Counts::Edge& e) {
      return std::tuple(e.module, e.from, e.to_module, e.to);
    };
    const std::tuple loop(block.module, block.last(), block.module, entry);
    const auto edge = std::ranges::lower_bound(counts.edges, loop, {}, key);
    if (edge == counts.edges.end() || key(*edge) != loop || &*edge == last_loop) continue;
    last_loop = &*edge;
    loops[block.function] += edge->count;
  }
  for (std::size_t i = 0; i < result.size(); ++i)
    result[i].entries -= std::min(result[i].entries, loops[i]);
  return result;
}

std::map<Address, std::uint64_t> entries_by_address(const Counts& counts, std::uint32_t module) {
  const std::vector<FunctionCounts> all = function_counts(counts);
  std::map<Address, std::uint64_t> entries;
  for (std::size_t i = 0; i < all.size(); ++i) {
    if (counts.functions[i].module == module) entries[counts.functions[i].start] += all[i].entries;
  }
  return entries;
}

}  // namespace hwtrace::analysis
