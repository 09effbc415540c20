#pragma once

#include "analysis/profiler.h"
#include "output/source_coverage.h"
#include "output/source_files.h"

namespace hwtrace::output {

// All texts are printable.
struct Report {
  std::string title;
  std::string source;  // of the trace
  std::vector<std::string> warnings;
  analysis::Profile profile;
  std::vector<analysis::CallLengths> lengths;                // by the profile's function
  std::vector<std::optional<image::SourceLine>> beginnings;  // the same
  SourceCoverage coverage;
};

void write_report(const Report& report, SourceFiles& sources, Output& out);

}  // namespace hwtrace::output
