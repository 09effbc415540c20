#include <cstring>

#include "api/stacks.h"
#include "base/fail.h"
#include "base/units.h"
#include "output/human.h"
#include "output/perfetto.h"

namespace hwtrace {
namespace {

using analysis::Timeline;
using recording::SwitchKind;

constexpr std::uint64_t least_timeline_size = 16 << 10;
constexpr std::uint64_t most_timeline_size = 128 << 20;

flow::Context context_of(const recording::Task& task) {
  return {.machine = task.machine, .pid = task.pid, .tid = task.tid};
}

void add_sideband(const recording::Recording& recording, Timeline& timeline) {
  std::map<std::pair<std::int32_t, std::int32_t>, const recording::Switch*> switched_out;
  for (const recording::Switch& change : recording.switches) {
    if (change.task.tid <= 0) continue;
    const recording::Switch* out = std::exchange(
        switched_out[{change.task.machine, change.task.tid}],
        change.kind == SwitchKind::out || change.kind == SwitchKind::preempted ? &change : nullptr);
    if (out != nullptr && change.kind == SwitchKind::in) {
      timeline.add_off_cpu(context_of(change.task), out->time, change.time,
                           out->kind == SwitchKind::preempted);
    }
  }
  for (const recording::Note& note : recording.notes) {
    if (note.kind == recording::NoteKind::snapshot) {
      timeline.add_mark(context_of(note.task), note.time, "snapshot: " + std::string(note.text));
    } else if (note.kind == recording::NoteKind::crash) {
      timeline.add_mark(context_of(note.task), note.time,
                        fmt::format("killed by signal {}", note.value));
    }
  }
}

void add_notes(const Timeline& timeline, const TimelineOptions& options, bool timed,
               Findings& findings) {
  const std::string kept = output::counted(timeline.slices.size(), "slice");
  if (timeline.dropped != 0) {
    const std::string length = timed ? output::duration_text(timeline.longest_dropped)
                                     : output::counted(timeline.longest_dropped, "instruction");
    findings.notes.push_back(fmt::format(
        "kept {} and dropped the {} shortest, of up to {}, to fit {}; zoom in with --time FROM..TO "
        "or --tid, or raise --max-size",
        kept, output::count_text(timeline.dropped), length, size_text(options.max_size)));
  }
  if (timeline.filtered != 0) {
    findings.notes.push_back(fmt::format("kept {}; --depth and --min-duration left out {}", kept,
                                         output::count_text(timeline.filtered)));
  }
  if (timeline.time_cut_out() != 0) {
    findings.notes.push_back(
        fmt::format("cut out {} of waits for the recorder, so times before the last wait are "
                    "shifted; --keep-waits shows them",
                    output::duration_text(timeline.time_cut_out())));
  }
  if (!timed)
    findings.notes.emplace_back("the trace has no times, so each instruction is shown as 1 ns");
}

}  // namespace

Findings write_timeline(const Trace& trace, const Query& query, const TimelineOptions& options,
                        Output& out) {
  if (options.max_size < least_timeline_size || options.max_size > most_timeline_size) {
    fail_usage("--max-size must be from 16K to 128M; larger traces exhaust the viewer");
  }
  const bool timed = is_timed(trace);
  if (options.min_duration != 0) require_times(trace, "--min-duration");
  StackPasses passes(trace, query, options);
  const std::size_t most_slices = options.max_size / output::perfetto_bytes_per_slice;
  const auto timeline = passes.run_until_whole(
      [&] { return std::make_unique<Timeline>(options, passes.functions(), timed, most_slices); });
  Findings findings = passes.findings();
  if (!findings.decoded) return findings;
  if (timed) add_sideband(scene_of(trace).recording(), *timeline);

  std::string bytes;
  for (std::size_t count = most_slices;;
       count = timeline->slices.size() * 0.95 * options.max_size / bytes.size()) {
    timeline->keep_longest(count);
    std::string().swap(bytes);
    bytes = output::perfetto_trace(*timeline);
    if (bytes.size() <= options.max_size || timeline->slices.empty()) break;
  }
  out.write(bytes);
  add_notes(*timeline, options, timed, findings);
  add_timing_notes(trace, findings);
  return findings;
}

}  // namespace hwtrace
