#pragma once

#include "analysis/history.h"
#include "hwtrace/answers.h"
#include "recording/sideband.h"

namespace hwtrace::output {

struct HistoryStyle {
  HistoryOptions options;
  bool timed = false;
  std::string source_root;
};

// Throws for a field that there is not.
void check_history_fields(const RowFormat& rows);

// `notes` tell of crashes and snapshots. Threads that have one come first, then the latest.
void write_history(std::span<const analysis::ThreadHistory> threads,
                   std::span<const recording::Note> notes, const HistoryStyle& style, Output& out);

}  // namespace hwtrace::output
