#pragma once

#include <map>
#include <string>
#include <vector>

#include "analysis/code.h"
#include "analysis/gaps.h"
#include "base/bytes.h"
#include "base/large_pages.h"
#include "flow/hop_table.h"

namespace hwtrace::analysis {

// How often each block and edge ran, by module address, so that runs and shards add up.
// Each list is sorted, and holds no key twice.
struct Counts {
  struct Module {
    std::string path;
    std::vector<std::uint8_t> build_id;
    Address base = 0;
    std::uint64_t function_count = 0;     // whether they ran or not
    const image::Module* code = nullptr;  // null if the counts come from a part
  };
  struct Function {
    std::uint32_t module = 0;
    Address start = 0;  // no_address for all code that has no symbol
    std::string name;
  };
  // It lies in one function. Blocks can overlap.
  struct Block {
    std::uint32_t module = 0;
    Address start = 0;
    std::uint32_t function = 0;
    std::string sizes;  // one byte for each instruction
    BranchKind kind = BranchKind::none;
    Isa isa = Isa::x86_64;
    std::uint64_t count = 0;

    Address end() const;
    Address last() const { return end() - static_cast<std::uint8_t>(sizes.back()); }
  };
  struct Edge {
    std::uint32_t module = 0;
    Address from = 0;
    std::uint32_t to_module = 0;
    Address to = 0;
    BranchKind kind = BranchKind::none;
    bool taken = false;
    std::uint64_t count = 0;
  };

  LargeVector<Module> modules;
  LargeVector<Function> functions;
  LargeVector<Block> blocks;
  LargeVector<Edge> edges;

  // `more` need not be sorted.
  void add(Counts more);
  // Drops the blocks of other modules, and the edges that leave from them.
  void keep_modules(std::span<const std::string> names);

  // Those that ran; the system's only if they are asked for, or if nothing else ran.
  std::vector<std::uint32_t> own_modules(bool with_system = false) const;
  std::span<const Block> blocks_of(std::uint32_t module) const;
  std::span<const Edge> edges_of(std::uint32_t module) const;
};

// Gathers what one Decoder counts.
class CountCollector final : public flow::CountSink {
 public:
  // Edges alone need no symbols, which take long to read.
  explicit CountCollector(bool with_blocks) : with_blocks_(with_blocks) {}

  void on_counts(flow::HopTable& hops) override;
  void on_gap(const Event& gap, const flow::Context& context) override { gaps_.add(gap, context); }

  Counts take_counts() { return std::move(counts_); }
  void add_findings(Findings& findings) const;

 private:
  bool with_blocks_;
  bool decoded_ = false;
  Counts counts_;

  GapLedger gaps_;
};

// The executions of each instruction of one module.
class InstructionCounts {
 public:
  struct Entry {
    Address address = 0;
    std::uint64_t count = 0;
  };

  explicit InstructionCounts(std::span<const Counts::Block> blocks);

  std::span<const Entry> all() const { return entries_; }
  std::span<const Entry> in(Address start, Address end) const;
  std::uint64_t most_in(Address start, Address end) const;

 private:
  std::vector<Entry> entries_;
};

// Calls visit(entry) for each instruction that `blocks`, of one module, hold; by ascending address.
template <typename Visit>
void for_each_counted_instruction(std::span<const Counts::Block> blocks, Visit visit) {
  std::vector<InstructionCounts::Entry> open;  // a later block may hold these too
  std::size_t first = 0;
  for (const Counts::Block& block : blocks) {
    for (; first < open.size() && open[first].address < block.start; ++first) visit(open[first]);
    if (first == open.size()) open.resize(first = 0);
    std::size_t at = first;
    for_each_instruction(block.start, text_bytes(block.sizes), [&](Address address, auto) {
      while (at < open.size() && open[at].address < address) ++at;
      if (at == open.size() || open[at].address != address)
        open.insert(open.begin() + at, {address});
      open[at++].count += block.count;
    });
  }
  for (; first < open.size(); ++first) visit(open[first]);
}

struct FunctionCounts {
  std::uint64_t instructions = 0;
  std::uint64_t entries = 0;  // calls and tail calls
};

// For each of `counts.functions`.
std::vector<FunctionCounts> function_counts(const Counts& counts);
// Of the functions of one module that ran.
std::map<Address, std::uint64_t> entries_by_address(const Counts& counts, std::uint32_t module);

}  // namespace hwtrace::analysis
