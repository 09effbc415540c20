#pragma once

#include <string>

#include "cli/delivery.h"
#include "cli/values.h"

namespace hwtrace::cli {

// What all commands that read a recording are told.
struct Reading {
  std::string path = "hwtrace.data";
  OpenOptions open;
  WithoutTrace without_trace = WithoutTrace::refuse;
  Query query;
  Delivery delivery;
  RowFormat rows;
};

// REC and the shared options. Add the command's own first. `reading` must outlive the command:
// let `command.run` own it.
void add_reading_options(Command& command, Reading& reading);

// --elf, --raw, --sysroot and --guest-root alone.
void add_code_options(Command& command, CodeOptions& code);

// --fields; `fields` lists their names, for the help.
Option fields_option(RowFormat& rows, const std::string& fields);

// --format text|tsv|json.
Option layout_option(RowFormat& rows);

// The files that must not be overwritten.
std::vector<std::string> inputs_of(const Reading& reading);

// Opens the recording and the output, runs `answer`, and returns the exit status.
inline int run_reading(const Reading& reading,
                       const std::function<Findings(const Trace&, const Query&, Output&)>& answer) {
  return deliver(reading.delivery, inputs_of(reading), [&](Output& out, const Progress& progress) {
    const Trace trace = Trace::open(reading.path, reading.open, reading.without_trace);
    Query query = reading.query;
    query.progress = progress;
    Findings findings = answer(trace, query, out);
    const std::vector<std::string> warnings = trace.warnings();
    findings.notes.insert(findings.notes.begin(), warnings.begin(), warnings.end());
    // With more shards than work, some have none.
    if (query.selection.shard_count > 1) findings.decoded = true;
    return findings;
  });
}

template <typename Options>
int run_reading(const Reading& reading, const Options& options,
                Findings (*write)(const Trace&, const Query&, const Options&, Output&)) {
  return run_reading(reading, [&](const Trace& trace, const Query& query, Output& out) {
    return write(trace, query, options, out);
  });
}

}  // namespace hwtrace::cli
