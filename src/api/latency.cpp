#include "output/latency.h"

#include "api/stacks.h"
#include "base/fail.h"
#include "output/human.h"

namespace hwtrace {

Findings write_latency(const Trace& trace, const Query& query, const LatencyOptions& options,
                       Output& out) {
  output::check_latency_fields(options.rows);
  if (options.by == Measure::time) require_times(trace, "--by time");
  const bool timed = is_timed(trace) && options.by != Measure::instructions;
  StackPasses passes(trace, query, options, flow::Order::by_time, 2);
  analysis::FunctionQuery function(options.function);
  analysis::LatencyMeter meter(function, timed, options.slowest);
  passes.run(meter);
  Findings findings = passes.findings();
  if (!findings.decoded) return findings;
  function.require_match(passes.functions());
  function.require_one(passes.functions());
  const std::vector<analysis::LatencyMeter::Bin> bins = meter.bins();
  if (bins.empty())
    fail("the trace holds no call of '{}' from its entry to its return",
         printable(options.function));

  std::vector<analysis::TimedCall> calls = {output::percentile(bins, 0.5).example};
  calls.append_range(meter.slowest);
  analysis::CallDissector dissector(calls);
  passes.run(dissector);
  output::write_latency({options, passes.functions(), meter, bins, dissector.dissections, timed},
                        out);

  if (meter.incomplete != 0) {
    findings.notes.push_back(fmt::format("left out {} whose entry or return is not in the trace",
                                         output::counted(meter.incomplete, "call")));
  }
  if (!is_timed(trace)) {
    findings.notes.emplace_back("the trace has no times, so these are instruction counts");
  } else if (timed && bins[0].amount == 0) {
    findings.notes.push_back(
        fmt::format("{} fell between two time stamps, and count as 0 ns; record with --timing "
                    "cycles to time them",
                    output::counted(bins[0].calls, "call")));
  }
  if (timed) add_timing_notes(trace, findings);
  return findings;
}

}  // namespace hwtrace
