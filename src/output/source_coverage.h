#pragma once

#include <map>

#include "analysis/counts.h"
#include "hwtrace/output.h"

// The formats that need the modules' own files: `Counts::Module::code` must be set for `modules`.
namespace hwtrace::output {

struct SourceCoverage {
  struct Function {
    std::uint32_t line = 0;
    std::uint64_t entries = 0;
  };
  struct Branch {
    std::uint64_t taken = 0;
    std::uint64_t not_taken = 0;
  };
  struct Line {
    std::uint64_t count = 0;
    std::uint64_t instructions = 0;
    std::vector<Branch> branches;
  };
  struct File {
    std::map<std::string, Function> functions;  // by linkage name
    std::map<std::uint32_t, Line> lines;
  };

  // Code that never ran is there too, with a count of 0.
  void add_module(const analysis::Counts& counts, std::uint32_t module);

  std::map<std::string, File, std::less<>> files;
};

void write_lcov(const SourceCoverage& coverage, Output& out);

// LLVM's sample profile, as text. False if no function has line information.
bool write_autofdo(const analysis::Counts& counts, std::span<const std::uint32_t> modules,
                   Output& out);

}  // namespace hwtrace::output
