#pragma once

#include "analysis/latency.h"
#include "hwtrace/answers.h"

namespace hwtrace::output {

// The bin that holds the call at `share`, from 0 to 1, of all in ascending order.
const analysis::LatencyMeter::Bin& percentile(std::span<const analysis::LatencyMeter::Bin> bins,
                                              double share);

struct Latencies {
  const LatencyOptions& options;
  const analysis::FunctionTable& functions;
  const analysis::LatencyMeter& meter;
  std::span<const analysis::LatencyMeter::Bin> bins;
  // The median call, then the slowest ones.
  std::span<const analysis::CallDissector::Dissection> dissections;
  bool timed = false;
};

// Throws for a field that there is not.
void check_latency_fields(const RowFormat& rows);
void write_latency(const Latencies& latencies, Output& out);

}  // namespace hwtrace::output
