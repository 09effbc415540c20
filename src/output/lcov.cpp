#include <fmt/core.h>

#include <algorithm>

#include "analysis/code.h"
#include "output/escape.h"
#include "output/source_coverage.h"
#include "output/text_buffer.h"
#include "x86/instruction.h"

namespace hwtrace::output {
namespace {

using analysis::Counts;

// The conditional branches of a row. Only on x86 can those be found that never ran.
std::map<Address, SourceCoverage::Branch> branches_of(const image::LineRow& row,
                                                      const image::Module& code, Isa isa,
                                                      std::span<const Counts::Edge> edges) {
  std::map<Address, SourceCoverage::Branch> branches;
  for (Address at = row.start; analysis::is_x86(isa) && at < row.end;) {
    const x86::Instruction instruction = x86::decode(code.file_code_at(at), at, isa);
    if (instruction.status != x86::DecodeStatus::ok) break;
    if (instruction.kind == BranchKind::conditional) branches[at];
    at += instruction.size;
  }
  auto edge = std::ranges::lower_bound(edges, row.start, {}, &Counts::Edge::from);
  for (; edge != edges.end() && edge->from < row.end; ++edge) {
    if (edge->kind != BranchKind::conditional) continue;
    (edge->taken ? branches[edge->from].taken : branches[edge->from].not_taken) += edge->count;
  }
  return branches;
}

void add_functions(const SourceCoverage::File& file, TextBuffer& text) {
  for (const auto& [name, function] : file.functions) {
    text.add(fmt::format("FN:{},{}\n", function.line, printable_without(name, ",")));
  }
  std::size_t hit = 0;
  for (const auto& [name, function] : file.functions) {
    text.add(fmt::format("FNDA:{},{}\n", function.entries, printable_without(name, ",")));
    hit += function.entries != 0 ? 1 : 0;
  }
  text.add(fmt::format("FNF:{}\nFNH:{}\n", file.functions.size(), hit));
}

void add_branches(const SourceCoverage::File& file, TextBuffer& text) {
  std::size_t found = 0;
  std::size_t hit = 0;
  for (const auto& [number, line] : file.lines) {
    std::size_t index = 0;
    for (const auto [taken, not_taken] : line.branches) {
      for (const std::uint64_t count : {not_taken, taken}) {
        text.add(fmt::format("BRDA:{},0,{},{}\n", number, index++,
                             taken + not_taken == 0 ? "-" : std::to_string(count)));
        hit += count != 0 ? 1 : 0;
      }
    }
    found += index;
  }
  text.add(fmt::format("BRF:{}\nBRH:{}\n", found, hit));
}

void add_lines(const SourceCoverage::File& file, TextBuffer& text) {
  std::size_t hit = 0;
  for (const auto& [number, line] : file.lines) {
    text.add(fmt::format("DA:{},{}\n", number, line.count));
    hit += line.count != 0 ? 1 : 0;
  }
  text.add(fmt::format("LF:{}\nLH:{}\n", file.lines.size(), hit));
}

}  // namespace

void SourceCoverage::add_module(const Counts& counts, std::uint32_t module) {
  const image::Module& code = *counts.modules[module].code;
  const auto blocks = counts.blocks_of(module);
  const auto edges = counts.edges_of(module);
  const analysis::InstructionCounts executions(blocks);

  // Within one function a line counts as its busiest instruction; copies in others add up.
  std::map<std::pair<Line*, const image::Symbol*>, std::uint64_t> copies;
  for (const image::LineRow& row : code.line_table()) {
    if (row.source.line == 0 || (row.start == row.end && !row.is_statement)) continue;
    auto file = files.find(row.source.file);
    if (file == files.end()) file = files.emplace(row.source.file, File()).first;
    Line& line = file->second.lines[row.source.line];
    std::uint64_t& count = copies[{&line, code.symbol_at(row.start)}];
    count = std::max(count, executions.most_in(row.start, std::max(row.end, row.start + 1)));
    for (const auto& instruction : executions.in(row.start, row.end))
      line.instructions += instruction.count;
    for (const auto& [address, branch] : branches_of(row, code, blocks[0].isa, edges))
      line.branches.push_back(branch);
  }
  for (const auto& [copy, count] : copies) copy.first->count += count;

  const auto entries = analysis::entries_by_address(counts, module);
  for (const image::SourceFunction& function : code.source_functions()) {
    const auto file = files.find(function.file);
    if (file == files.end() || function.line == 0) continue;
    Function& sum = file->second.functions[std::string(
        function.linkage_name.empty() ? function.name : function.linkage_name)];
    sum.line = function.line;
    if (const auto found = entries.find(function.entry); found != entries.end())
      sum.entries += found->second;
  }
}

void write_lcov(const SourceCoverage& coverage, Output& out) {
  TextBuffer text;
  for (const auto& [path, file] : coverage.files) {
    text.add(fmt::format("TN:\nSF:{}\n", printable(path)));
    add_functions(file, text);
    add_branches(file, text);
    add_lines(file, text);
    text.add("end_of_record\n");
    drain(text, out);
  }
  out.write(text.view());
}

}  // namespace hwtrace::output
