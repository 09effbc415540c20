#include "output/coverage.h"

#include <fmt/core.h>

#include <algorithm>

#include "analysis/afl_map.h"
#include "analysis/code.h"
#include "base/bytes.h"
#include "base/fail.h"
#include "output/human.h"

namespace hwtrace::output {
namespace {

using analysis::Counts;

struct Covered {
  std::uint64_t functions = 0;
  std::uint64_t all_functions = 0;
  std::uint64_t instructions = 0;
  std::uint64_t edges = 0;
  std::uint64_t conditions = 0;
  std::uint64_t both_ways = 0;
  std::uint64_t executed = 0;

  void add_module(const Counts& counts, std::uint32_t module) {
    std::vector<std::uint32_t> ran;
    for (const Counts::Block& block : counts.blocks_of(module)) {
      const Counts::Function& function = counts.functions[block.function];
      const bool is_known = !ran.empty() && ran.back() == block.function;
      if (!is_known && function.start != no_address && !analysis::is_stub_name(function.name))
        ran.push_back(block.function);
      executed += block.count * block.sizes.size();
    }
    std::ranges::sort(ran);
    functions += std::unique(ran.begin(), ran.end()) - ran.begin();
    all_functions += counts.modules[module].function_count;
    analysis::for_each_counted_instruction(counts.blocks_of(module), [&](auto) { ++instructions; });
    Address previous = no_address;
    for (const Counts::Edge& edge : counts.edges_of(module)) {
      ++edges;
      if (edge.kind != BranchKind::conditional) continue;
      ++(std::exchange(previous, edge.from) == edge.from ? both_ways : conditions);
    }
  }

  void add(const Covered& more) {
    for (const auto field :
         {&Covered::functions, &Covered::all_functions, &Covered::instructions, &Covered::edges,
          &Covered::conditions, &Covered::both_ways, &Covered::executed}) {
      this->*field += more.*field;
    }
  }

  std::vector<std::string> row(std::string name) const {
    return {
        count_text(functions),    all_functions == 0 ? "-" : percent_text(functions, all_functions),
        count_text(instructions), count_text(edges),
        count_text(conditions),   conditions == 0 ? "-" : percent_text(both_ways, conditions),
        count_text(executed),     std::move(name)};
  }
};

}  // namespace

void write_coverage_summary(const Counts& counts, Output& out) {
  Table table({{"functions"},
               {"of all", true, Ink::number},
               {"instructions"},
               {"edges"},
               {"conditions"},
               {"both ways", true, Ink::number},
               {"executed"},
               {"module", false, Ink::name}});
  Covered total;
  for (std::uint32_t module = 0; module < counts.modules.size(); ++module) {
    if (counts.blocks_of(module).empty()) continue;
    Covered covered;
    covered.add_module(counts, module);
    table.add(covered.row(printable(counts.modules[module].path)));
    total.add(covered);
  }
  table.add(total.row("total"));
  if (total.executed != 0) out.write(table.text({out.colour}));
}

Columns edge_columns(const RowFormat& rows) {
  constexpr std::string_view names[] = {"from", "to", "count", "module", "to_module", "kind"};
  return {rows, names, 5};
}

void write_edges(const Counts& counts, const Columns& columns, Output& out) {
  std::vector<TextBuffer> paths(counts.modules.size());
  for (std::size_t i = 0; i < paths.size(); ++i)
    Cell(paths[i], columns.json()).text(counts.modules[i].path);
  TextBuffer text;
  for (const Counts::Edge& edge : counts.edges) {
    columns.add_row(text, [&](std::size_t field, const Cell& cell) {
      switch (field) {
        case 0:
          return cell.hex(edge.from);
        case 1:
          return cell.hex(edge.to);
        case 2:
          return cell.number(edge.count);
        case 3:
          return text.add(paths[edge.module].view());
        case 4:
          return text.add(paths[edge.to_module].view());
        default:
          return cell.text(analysis::name_of(edge.kind));
      }
    });
    drain(text, out);
  }
  out.write(text.view());
}

void write_drcov(const Counts& counts, Output& out) {
  struct DrcovBlock {
    std::uint32_t offset;
    std::uint16_t size;
    std::uint16_t module;
  };
  struct DrcovModule {
    std::uint32_t module;
    Address base;
    Address end;
  };
  constexpr Address page = 4096;
  std::vector<DrcovModule> modules;
  std::vector<DrcovBlock> blocks;
  for (const Counts::Block& block : counts.blocks) {
    // An offset has 32 bits, so code that is spread wider takes several entries.
    const auto reaches = [&](Address base) { return (block.start - base) >> 32 == 0; };
    if (modules.empty() || modules.back().module != block.module || !reaches(modules.back().base)) {
      const Address base = counts.modules[block.module].base;
      modules.push_back({block.module, reaches(base) ? base : block.start / page * page, 0});
    }
    modules.back().end = std::max(modules.back().end, align_up(block.end(), page));
    blocks.push_back(
        {static_cast<std::uint32_t>(block.start - modules.back().base),
         static_cast<std::uint16_t>(std::min<Address>(block.end() - block.start, 0xffff)),
         static_cast<std::uint16_t>(modules.size() - 1)});
  }
  if (modules.size() > 0xffff) fail("drcov holds at most 65535 modules; choose some with --module");

  std::string text = fmt::format(
      "DRCOV VERSION: 2\nDRCOV FLAVOR: hwtrace\nModule Table: version 2, count {}\n"
      "Columns: id, base, end, entry, checksum, timestamp, path\n",
      modules.size());
  for (std::size_t id = 0; id < modules.size(); ++id) {
    text += fmt::format("{:3}, {:#018x}, {:#018x}, {:#018x}, {:#010x}, {:#010x}, {}\n", id,
                        modules[id].base, modules[id].end, 0, 0, 0,
                        printable(counts.modules[modules[id].module].path));
  }
  text += fmt::format("BB Table: {} bbs\n", blocks.size());
  for (const DrcovBlock& block : blocks) text += as_text(bytes_of(block));
  out.write(text);
}

void write_afl_map(const Counts& counts, Output& out) {
  std::vector<std::uint8_t> map(analysis::afl_map_size);
  for (const Counts::Edge& edge : counts.edges)
    analysis::add_afl_edge(map, edge.from, edge.to, edge.count);
  out.write(as_text(map));
}

}  // namespace hwtrace::output
