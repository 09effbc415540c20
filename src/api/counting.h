#pragma once

#include "analysis/counts.h"
#include "hwtrace/trace.h"

namespace hwtrace {

// Counts on all threads. Sets `findings.decoded`, and adds to its gaps.
analysis::Counts count_flow(const Trace& trace, const Query& query, bool with_blocks,
                            Findings& findings);

}  // namespace hwtrace
