#include "output/report.h"

#include <algorithm>

#include "api/counting.h"
#include "api/stacks.h"

namespace hwtrace {
namespace {

// The command that was recorded, else the recording's name.
std::string title_of(const recording::Recording& recording) {
  const auto& words = recording.command_line;
  const auto dashes = std::ranges::find(words, "--");
  std::string title;
  for (const std::string_view word :
       std::span(dashes == words.end() ? words.begin() : dashes + 1, words.end())) {
    title.append(title.empty() ? "" : " ").append(word);
  }
  constexpr std::size_t longest_title = 300;
  return printable(title.empty() ? recording.name : title.substr(0, longest_title));
}

}  // namespace

Findings write_report(const Trace& trace, const Query& query, const StackOptions& options,
                      Output& out) {
  std::optional<StackPasses> passes(std::in_place, trace, query, options);
  const auto profiler = passes->run_until_whole([&] {
    return std::make_unique<analysis::Profiler>(
        analysis::Profiler::Options{.timed = is_timed(trace), .with_lengths = true});
  });
  Findings findings = passes->findings();
  if (!findings.decoded) return findings;
  add_timing_notes(trace, findings);

  const recording::Recording& recording = scene_of(trace).recording();
  const recording::Note* source = recording.note(recording::NoteKind::source);
  output::Report report{
      title_of(recording), printable(source != nullptr ? source->text : recording.kind),
      trace.warnings(), profiler->take_profile(findings.notes), profiler->take_lengths()};
  report.warnings.append_range(findings.notes);
  for (const GapTotal& gap : findings.gaps) report.warnings.push_back(gap.text());

  passes.reset();  // counting needs its memory
  Findings counted;
  const analysis::Counts counts = count_flow(trace, query, true, counted);
  std::map<std::string_view, const image::Module*> annotated;
  for (const std::uint32_t module : counts.own_modules()) {
    report.coverage.add_module(counts, module);
    annotated[counts.modules[module].path] = counts.modules[module].code;
  }
  for (const analysis::Profile::Function& function : report.profile.functions) {
    const auto module = annotated.find(function.module);
    report.beginnings.push_back(module != annotated.end() ? module->second->line_at(function.start)
                                                          : std::nullopt);
  }
  output::SourceFiles sources(trace.state().code.sysroot);
  output::write_report(report, sources, out);
  return findings;
}

}  // namespace hwtrace
