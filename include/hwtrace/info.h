#pragma once

#include "hwtrace/output.h"
#include "hwtrace/trace.h"

namespace hwtrace {

struct InfoOptions {
  bool json = false;  // one object for each thing, with its "type"
  bool all = false;   // for people, long lists are otherwise cut short
};

// What a recording holds. It decodes nothing, so its gaps are only those that the recorder noted.
HWTRACE_API Findings write_info(const Trace& trace, const Query& query, const InfoOptions& options,
                                Output& out);

}  // namespace hwtrace
