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
};

// REC and the shared options. Add the command's own first. `reading` must outlive the command:
// let `command.run` own it.
void add_reading_options(Command& command, Reading& reading);

// Only those that say where code and symbols are.
void add_code_options(Command& command, CodeOptions& code);

// --fields; `fields` lists their names, for the help.
Option fields_option(RowFormat& rows, const std::string& fields);

// --format text|tsv|json.
Option layout_option(RowFormat& rows);

// The files that `code` names.
std::vector<std::string> files_of(const CodeOptions& code);

// Opens the recording and the output, runs `answer`, and returns the exit status.
int run_reading(const Reading& reading,
                const std::function<Findings(const Trace&, const Query&, Output&)>& answer);

template <typename Options>
int run_reading(const Reading& reading, const Options& options,
                Findings (*write)(const Trace&, const Query&, const Options&, Output&)) {
  return run_reading(reading, [&](const Trace& trace, const Query& query, Output& out) {
    return write(trace, query, options, out);
  });
}

}  // namespace hwtrace::cli
