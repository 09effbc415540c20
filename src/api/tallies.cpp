#include "api/counting.h"
#include "hwtrace/answers.h"
#include "output/coverage.h"

namespace hwtrace {

Findings write_coverage(const Trace& trace, const Query& query, const TallyOptions& options,
                        Output& out) {
  const TallyFormat format = options.format.value_or(
      options.rows.for_people() ? TallyFormat::summary : TallyFormat::edges);
  const output::Columns columns = output::edge_columns(options.rows);
  Findings findings;
  analysis::Counts counts = count_flow(trace, query, format != TallyFormat::edges, findings);
  counts.keep_modules(options.modules);
  if (format == TallyFormat::summary) output::write_coverage_summary(counts, out);
  if (format == TallyFormat::edges) output::write_edges(counts, columns, out);
  if (format == TallyFormat::drcov) output::write_drcov(counts, out);
  if (format == TallyFormat::afl) output::write_afl_map(counts, out);
  return findings;
}

}  // namespace hwtrace
