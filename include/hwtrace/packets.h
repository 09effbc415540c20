#pragma once

#include "hwtrace/output.h"
#include "hwtrace/trace.h"

namespace hwtrace {

struct PacketOptions {
  RowFormat rows;
  bool from_start = false;  // take a stream's first byte for a packet, and not its first PSB
};

// One row for each packet, stream after stream.
HWTRACE_API Findings write_packets(const Trace& trace, const Query& query,
                                   const PacketOptions& options, Output& out);

}  // namespace hwtrace
