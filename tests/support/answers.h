#pragma once

#include <string>
#include <vector>

#include "support/workspace.h"

// For tests that build a program, record it, and read the answers.
namespace hwtrace::test {

using Row = std::vector<std::string>;

inline std::vector<Row> rows_of(std::string_view tsv) {
  std::vector<Row> rows;
  for (const std::string& line : lines_of(tsv)) rows.push_back(split(line, '\t'));
  return rows;
}

// The quoted path of a file in tests/, such as "analysis/programs/stacks.c".
inline std::string test_file(std::string_view name) {
  return shell_quoted((source_dir() / "tests" / name).string());
}

// Builds ./program with `compiler`, which may hold options, and records it to hwtrace.data.
// Returns what it printed.
inline std::string build_and_record(const Workspace& workspace, const std::string& compiler,
                                    std::string_view source,
                                    const std::string& record_options = "") {
  return workspace.output_of(compiler + " " + test_file(source) +
                             " -o program && hwtrace record --source soft " + record_options +
                             " -- ./program");
}

}  // namespace hwtrace::test
