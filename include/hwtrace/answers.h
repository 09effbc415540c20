#pragma once

#include <optional>

#include "hwtrace/output.h"
#include "hwtrace/trace.h"

// What the reading commands print. docs/commands.md describes each format and field.
namespace hwtrace {

struct FlowOptions {
  RowFormat rows;
  bool branches = false;  // only branches that were taken
  bool events = false;
  bool source = false;  // text: show source lines
};

HWTRACE_API Findings write_flow(const Trace& trace, const Query& query, const FlowOptions& options,
                                Output& out);

// What stacks hold besides real calls.
struct StackOptions {
  bool inlined = false;  // functions that the compiler inlined
};

struct CallsOptions : StackOptions {
  RowFormat rows;
  std::optional<unsigned> depth;       // only calls down to this depth; the root's is 0
  std::vector<std::string> functions;  // only their calls, and what those call
  std::vector<std::string> modules;    // only calls into these
  Nanoseconds min_duration = 0;
  bool lines = false;  // text: show where each call was made
};

HWTRACE_API Findings write_calls(const Trace& trace, const Query& query,
                                 const CallsOptions& options, Output& out);

enum class TallyFormat : std::uint8_t {
  summary,
  edges,
  lcov,
  drcov,
  afl,
  table,
  folded,
  pprof,
  bolt,
  autofdo,
  part,  // for merge_parts()
};

enum class Measure : std::uint8_t { time, instructions };

// For coverage and profiles, which add up over shards and recordings.
struct TallyOptions : StackOptions {
  std::optional<TallyFormat> format;  // none: a summary of coverage, a table of a profile
  RowFormat rows;                     // of edges, or of the table
  std::vector<std::string> modules;   // only these
  std::optional<Measure> by;          // of a profile
};

HWTRACE_API Findings write_coverage(const Trace& trace, const Query& query,
                                    const TallyOptions& options, Output& out);

}  // namespace hwtrace
