#pragma once

#include "analysis/counts.h"
#include "hwtrace/output.h"
#include "output/columns.h"

// The formats that are made of block and edge counts.
namespace hwtrace::output {

void write_coverage_summary(const analysis::Counts& counts, Output& out);

Columns edge_columns(const RowFormat& rows);
void write_edges(const analysis::Counts& counts, const Columns& columns, Output& out);

// BOLT's pre-aggregated profile of one module.
void write_bolt(const analysis::Counts& counts, std::uint32_t module, Output& out);
void write_drcov(const analysis::Counts& counts, Output& out);
void write_afl_map(const analysis::Counts& counts, Output& out);

}  // namespace hwtrace::output
