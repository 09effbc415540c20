#include "output/history.h"

#include "api/stacks.h"

namespace hwtrace {

Findings write_history(const Trace& trace, const Query& query, const HistoryOptions& options,
                       Output& out) {
  output::check_history_fields(options.rows);
  StackPasses passes(trace, query, {});
  std::vector<analysis::TailKeeper> tails(passes.decoding().workers());
  analysis::Historian historian(options.calls);
  // Frames that were returned into have ended by the end, so one pass is enough.
  passes.run(historian,
             {.wrap = [&](flow::Sink& sink, std::size_t piece, unsigned worker) -> flow::Sink& {
               return tails[worker].wrap(sink, piece);
             }});
  for (analysis::ThreadHistory& thread : historian.threads) {
    if (thread.context != nullptr) analysis::TailKeeper::join(tails, thread);
  }
  output::write_history(historian.threads, scene_of(trace).recording().notes,
                        {options, is_timed(trace), trace.state().code.sysroot}, out);
  return passes.findings();
}

}  // namespace hwtrace
