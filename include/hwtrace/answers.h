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

// The views last until `visit` returns.
struct CallRecord {
  std::int32_t machine = 0;
  std::int32_t vcpu = -1;
  std::int32_t pid = -1;
  std::int32_t tid = -1;
  std::uint32_t stack = 0;  // one number for each thread and coroutine
  std::uint32_t depth = 0;
  std::string_view symbol;
  std::string_view module;
  Nanoseconds start = 0;
  Nanoseconds duration = 0;
  std::uint64_t instructions = 0;  // with those of its callees
  bool is_tail_call = false;
  bool is_uncertain = false;  // its outer frames were lost in a gap, or guessed
  bool is_whole = false;      // the trace holds both its entry and its end
};

// Visits calls in order of entry, from one thread at a time. Throw to stop.
HWTRACE_API Findings for_each_call(const Trace& trace, const Query& query,
                                   const CallsOptions& options,
                                   const std::function<void(const CallRecord&)>& visit);

struct HistoryOptions {
  RowFormat rows;
  unsigned calls = 20;
  unsigned lines = 10;
  bool first_thread_only = false;  // the one that crashed, or else ran last
  bool system_lines = false;       // also read the debug files of the system's libraries
};

HWTRACE_API Findings write_history(const Trace& trace, const Query& query,
                                   const HistoryOptions& options, Output& out);

enum class Measure : std::uint8_t { time, instructions };

struct LatencyOptions : StackOptions {
  std::string function;
  RowFormat rows;
  std::optional<Measure> by;  // none: time, if the trace has it
  unsigned slowest = 3;       // how many calls to explain
};

HWTRACE_API Findings write_latency(const Trace& trace, const Query& query,
                                   const LatencyOptions& options, Output& out);

struct TimelineOptions : StackOptions {
  std::optional<unsigned> depth;
  Nanoseconds min_duration = 0;
  std::uint64_t max_size = 16 << 20;
  bool keep_waits = false;  // leave waits for the recorder on the time axis
};

HWTRACE_API Findings write_timeline(const Trace& trace, const Query& query,
                                    const TimelineOptions& options, Output& out);

// One HTML page that needs no other file.
HWTRACE_API Findings write_report(const Trace& trace, const Query& query,
                                  const StackOptions& options, Output& out);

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

// For coverage and profiles, which add up over shards and recordings.
struct TallyOptions : StackOptions {
  std::optional<TallyFormat> format;  // none: a summary of coverage, a table of a profile
  RowFormat rows;                     // of edges, or of the table
  std::vector<std::string> modules;   // only these
  bool per_thread = false;            // each thread's name is the root of its stacks
  std::optional<Measure> by;          // of a profile
};

HWTRACE_API Findings write_coverage(const Trace& trace, const Query& query,
                                    const TallyOptions& options, Output& out);

HWTRACE_API Findings write_profile(const Trace& trace, const Query& query,
                                   const TallyOptions& options, Output& out);
// `code` tells where the modules are, for the formats that read them.
HWTRACE_API Findings merge_parts(const std::vector<std::string>& paths, const CodeOptions& code,
                                 const TallyOptions& options, Output& out);

}  // namespace hwtrace
