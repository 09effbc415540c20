#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "analysis/code.h"
#include "output/escape.h"
#include "output/source_coverage.h"

namespace hwtrace::output {
namespace {

using analysis::Counts;

// A line counted from its function's first, and LLVM's base discriminator.
using LineOffset = std::pair<std::uint32_t, std::uint32_t>;

LineOffset offset_of(const image::SourceFrame& frame) {
  // The base is the first of three prefix-coded numbers in a DWARF discriminator.
  const std::uint32_t coded = frame.position.discriminator >> 1;
  const std::uint32_t base =
      (coded & 0x20) != 0 ? (coded >> 1 & 0xfe0) | (coded & 0x1f) : coded & 0x1f;
  return {(frame.position.line - frame.function.line) & 0xffff,
          (frame.position.discriminator & 1) != 0 ? 0 : base};
}

std::string sample_name(std::string_view linkage_name) {
  return printable_without(linkage_name, " :[#");
}

std::string sample_name(const image::SourceFunction& function) {
  return sample_name(function.linkage_name.empty() ? function.name : function.linkage_name);
}

struct FunctionSamples {
  struct Line {
    std::uint64_t count = 0;
    std::map<std::string, std::uint64_t> callees;
  };

  std::uint64_t entries = 0;
  std::map<LineOffset, Line> lines;
  std::map<std::pair<LineOffset, std::string>, FunctionSamples> inlined;

  std::uint64_t total() const {
    std::uint64_t sum = 0;
    for (const auto& [offset, line] : lines) sum += line.count;
    for (const auto& [call, samples] : inlined) sum += samples.total();
    return sum;
  }

  void add_body(std::size_t depth, std::string& text) const {
    const auto add_offset = [&](const LineOffset& offset) {
      text.append(depth, ' ').append(std::to_string(offset.first));
      text += offset.second != 0 ? fmt::format(".{}: ", offset.second) : ": ";
    };
    for (const auto& [offset, line] : lines) {
      add_offset(offset);
      text += std::to_string(line.count);
      for (const auto& [callee, count] : line.callees) text += fmt::format(" {}:{}", callee, count);
      text += '\n';
    }
    for (const auto& [call, samples] : inlined) {
      add_offset(call.first);
      text += fmt::format("{}:{}\n", call.second, samples.total());
      samples.add_body(depth + 1, text);
    }
  }
};

class SampleProfile {
 public:
  explicit SampleProfile(const Counts& counts) : counts_(counts) {}

  void add_module(std::uint32_t module) {
    const image::Module& code = *counts_.modules[module].code;
    const analysis::InstructionCounts executions(counts_.blocks_of(module));
    // Lines that never ran are listed too, so that the compiler knows them to be cold.
    for (const image::LineRow& row : code.line_table()) {
      const image::Symbol* symbol = code.symbol_at(row.start);
      if (row.start == row.end || symbol == nullptr || !has_run(*symbol, executions)) continue;
      if (auto* line = line_at(code, row.start))
        line->count = std::max(line->count, executions.most_in(row.start, row.end));
    }
    for (const Counts::Edge& edge : counts_.edges_of(module)) add_call(code, edge);
    for (const auto& [address, count] : analysis::entries_by_address(counts_, module)) {
      const auto frames = code.frames_at(address);
      const bool is_cold_part =
          code.symbol_at(address) != nullptr && analysis::is_split_part(*code.symbol_at(address));
      if (!frames.empty() && !is_cold_part)
        functions_[sample_name(frames.back().function)].entries += count;
    }
  }

  bool is_empty() const { return functions_.empty(); }

  void write(Output& out) const {
    for (const auto& [name, samples] : functions_) {
      std::string text = fmt::format("{}:{}:{}\n", name, samples.total(), samples.entries);
      samples.add_body(1, text);
      out.write(text);
    }
  }

 private:
  bool has_run(const image::Symbol& symbol, const analysis::InstructionCounts& executions) {
    if (std::exchange(last_symbol_, &symbol) != &symbol) {
      last_has_run_ = executions.most_in(symbol.start, symbol.start + symbol.size) != 0;
    }
    return last_has_run_;
  }

  FunctionSamples::Line* line_at(const image::Module& code, Address address) {
    const std::vector<image::SourceFrame> frames = code.frames_at(address);
    if (frames.empty() || frames[0].position.line == 0) return nullptr;
    FunctionSamples* samples = &functions_[sample_name(frames.back().function)];
    for (std::size_t i = frames.size() - 1; i > 0; --i) {
      samples = &samples->inlined[{offset_of(frames[i]), sample_name(frames[i - 1].function)}];
    }
    return &samples->lines[offset_of(frames[0])];
  }

  void add_call(const image::Module& code, const Counts::Edge& edge) {
    if (edge.to_module != edge.module || edge.kind == BranchKind::ret) return;
    const image::Symbol* callee = code.symbol_at(edge.to);
    if (callee == nullptr || callee->start != edge.to ||
        callee->kind != image::SymbolKind::function || analysis::is_split_part(*callee) ||
        (!analysis::is_call(edge.kind) && callee == code.symbol_at(edge.from))) {
      return;
    }
    if (auto* line = line_at(code, edge.from))
      line->callees[sample_name(callee->linkage_name)] += edge.count;
  }

  const Counts& counts_;
  std::map<std::string, FunctionSamples> functions_;
  const image::Symbol* last_symbol_ = nullptr;
  bool last_has_run_ = false;
};

}  // namespace

bool write_autofdo(const Counts& counts, std::span<const std::uint32_t> modules, Output& out) {
  SampleProfile profile(counts);
  for (const std::uint32_t module : modules) profile.add_module(module);
  profile.write(out);
  return !profile.is_empty();
}

}  // namespace hwtrace::output
