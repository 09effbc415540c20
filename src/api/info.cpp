#include "hwtrace/info.h"

#include "api/trace_state.h"
#include "output/inventory.h"

namespace hwtrace {

Findings write_info(const Trace& trace, const Query& query, const InfoOptions& options,
                    Output& out) {
  const recording::Recording& recording = scene_of(trace).recording();
  const output::Inventory inventory = output::take_inventory(scene_of(trace), query.selection);
  out.write(options.json ? inventory_json(inventory, recording)
                         : inventory_text(inventory, recording, options.all, out.colour));
  Findings findings;
  if (recording.streams.empty()) {
    findings.notes.push_back(
        printable(recording.name + " has no trace: " + recording.why_no_trace));
  }
  if (inventory.losses != 0) {
    findings.gaps.push_back({GapReason::data_lost, inventory.losses, no_address,
                             "trace data was dropped or overwritten before it reached the file"});
  }
  return findings;
}

}  // namespace hwtrace
