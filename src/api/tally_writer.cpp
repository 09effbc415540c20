#include "api/tally_writer.h"

#include <algorithm>

#include "analysis/code.h"
#include "base/fail.h"
#include "base/paths.h"
#include "output/coverage.h"
#include "output/human.h"
#include "output/profile.h"
#include "output/source_coverage.h"

namespace hwtrace {
namespace {

using analysis::Counts;

TallyFormat default_format(const RowFormat& rows, bool is_profile) {
  if (is_profile) return TallyFormat::table;
  return rows.for_people() ? TallyFormat::summary : TallyFormat::edges;
}

std::string module_names(const Counts& counts, std::span<const std::uint32_t> modules) {
  std::string names;
  for (const std::uint32_t module : modules) {
    names += (names.empty() ? "" : ", ") +
             printable(analysis::file_name_of(counts.modules[module].path));
  }
  return names;
}

[[noreturn]] void fail_without_lines(const Counts& counts, std::span<const std::uint32_t> modules) {
  fail("there is no line information in {}; build with -g, or install the debug files",
       module_names(counts, modules));
}

}  // namespace

TallyWriter::TallyWriter(TallyOptions options, const CodeOptions& code, bool is_profile, bool timed)
    : options_(std::move(options)),
      code_(code),
      is_profile_(is_profile),
      format_(options_.format.value_or(default_format(options_.rows, is_profile))),
      by_(options_.by.value_or(timed && format_ != TallyFormat::folded ? Measure::time
                                                                       : Measure::instructions)) {
  if (by_ == Measure::time && !timed)
    fail_usage("--by time: the trace has no times; record with --timing coarse");
  if (format_ == TallyFormat::edges) {
    output::edge_columns(options_.rows);
  } else if (format_ == TallyFormat::table) {
    output::FunctionList::columns(options_.rows, true);
  } else if (!options_.rows.for_people()) {
    fail_usage("--fields: this format has no fields; only {} has",
               is_profile ? "the table" : "--format edges");
  }
  if (!options_.modules.empty() &&
      (format_ == TallyFormat::folded || format_ == TallyFormat::pprof ||
       format_ == TallyFormat::part)) {
    fail_usage("--module does not apply to this format, which keeps all modules");
  }
}

bool TallyWriter::needs_stacks() const {
  switch (format_) {
    case TallyFormat::folded:
    case TallyFormat::pprof:
      return true;
    case TallyFormat::table:
      return by_ == Measure::time || options_.inlined ||
             output::FunctionList::needs_stacks(options_.rows);
    case TallyFormat::part:
      return is_profile_ && options_.by != Measure::instructions;
    default:
      return false;
  }
}

bool TallyWriter::needs_counts() const { return format_ == TallyFormat::part || !needs_stacks(); }

void TallyWriter::select_modules(output::Part& part) const {
  for (const std::string& name : options_.modules) {
    const auto is_named = [&](const std::string& path) {
      return analysis::names_module(name, path);
    };
    if (std::ranges::none_of(part.counts.modules, is_named, &Counts::Module::path) &&
        !(part.stacks && std::ranges::any_of(part.stacks->functions, is_named,
                                             &analysis::Profile::Function::module))) {
      analysis::fail_for_module(name);
    }
  }
  if (format_ != TallyFormat::table && format_ != TallyFormat::bolt)
    part.counts.keep_modules(options_.modules);
}

// Parts name their modules, and these are opened again here.
std::vector<std::uint32_t> TallyWriter::program_modules(Counts& counts) {
  std::vector<std::uint32_t> modules = counts.own_modules(!options_.modules.empty());
  for (const std::uint32_t number : modules) {
    Counts::Module& module = counts.modules[number];
    if (module.code != nullptr) continue;
    if (!finder_) {
      image::FileFinder::Places places{.root = code_.sysroot};
      for (const CodeFile& file : code_.elf)
        places.supplied.push_back(std::make_shared<const image::ElfFile>(file.path));
      finder_.emplace(std::move(places));
    }
    const image::ElfModule& opened =
        catalog_.recorded_file(*finder_, {module.path, module.build_id});
    if (opened.file() == nullptr && module.path.starts_with('/') && !module.build_id.empty()) {
      fail("{}", printable(opened.why_missing()));
    }
    module.code = &opened;
  }
  return modules;
}

void TallyWriter::write_lcov(output::Part& part, Output& out) {
  const std::vector<std::uint32_t> modules = program_modules(part.counts);
  output::SourceCoverage coverage;
  for (const std::uint32_t module : modules) coverage.add_module(part.counts, module);
  if (coverage.files.empty()) fail_without_lines(part.counts, modules);
  // genhtml stops at a file that it cannot read, and start-up code names several.
  const auto is_missing = [&](const auto& file) {
    return !resolve_under(code_.sysroot.empty() ? "/" : code_.sysroot, file.first);
  };
  if (!std::ranges::all_of(coverage.files, is_missing)) {
    if (const std::size_t missing = std::erase_if(coverage.files, is_missing)) {
      part.findings.notes.push_back(fmt::format("left out {}, not found on this machine",
                                                output::counted(missing, "source file")));
    }
  }
  output::write_lcov(coverage, out);
}

void TallyWriter::write_autofdo(output::Part& part, Output& out) {
  const std::vector<std::uint32_t> modules = program_modules(part.counts);
  if (!output::write_autofdo(part.counts, modules, out)) fail_without_lines(part.counts, modules);
}

void TallyWriter::write_bolt(output::Part& part, Output& out) const {
  const Counts& counts = part.counts;
  std::vector<std::uint32_t> modules = counts.own_modules(!options_.modules.empty());
  std::erase_if(modules, [&](std::uint32_t module) {
    return !analysis::selects_module(options_.modules, counts.modules[module].path);
  });
  if (modules.empty()) return;
  const std::uint32_t busiest = std::ranges::max(modules, {}, [&](std::uint32_t module) {
    std::uint64_t instructions = 0;
    for (const Counts::Block& block : counts.blocks_of(module))
      instructions += block.count * block.sizes.size();
    return instructions;
  });
  if (modules.size() > 1) {
    part.findings.notes.push_back(fmt::format("this profile is for {}; --module chooses among {}",
                                              printable(counts.modules[busiest].path),
                                              module_names(counts, modules)));
  }
  output::write_bolt(counts, busiest, out);
}

Findings TallyWriter::write(output::Part part, Output& out) {
  if (!part.findings.decoded && format_ != TallyFormat::part) return part.findings;
  select_modules(part);
  switch (format_) {
    case TallyFormat::summary:
      output::write_coverage_summary(part.counts, out);
      break;
    case TallyFormat::edges:
      output::write_edges(part.counts, output::edge_columns(options_.rows), out);
      break;
    case TallyFormat::lcov:
      write_lcov(part, out);
      break;
    case TallyFormat::drcov:
      output::write_drcov(part.counts, out);
      break;
    case TallyFormat::afl:
      output::write_afl_map(part.counts, out);
      break;
    case TallyFormat::table:
      (needs_stacks() ? output::FunctionList(part.stacks.value(), by_)
                      : output::FunctionList(part.counts))
          .write(options_, out);
      break;
    case TallyFormat::folded:
      output::write_folded(part.stacks.value(), by_, out);
      break;
    case TallyFormat::pprof:
      output::write_pprof(part.stacks.value(), by_, out);
      break;
    case TallyFormat::bolt:
      write_bolt(part, out);
      break;
    case TallyFormat::autofdo:
      write_autofdo(part, out);
      break;
    case TallyFormat::part:
      output::write_part(part, out);
      break;
  }
  return part.findings;
}

}  // namespace hwtrace
