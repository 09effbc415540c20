#include "output/inventory.h"

#include <fmt/format.h>

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "flow/selection.h"
#include "flow/time_index.h"
#include "pt/sync.h"

namespace hwtrace::output {
namespace {

using recording::NoteKind;
using recording::Recording;

std::string trace_kind_text(const recording::Stream& stream) {
  if (stream.protocol == recording::Protocol::intel_pt) return "Intel PT";
  constexpr std::array<std::string_view, 4> names = {"ETMv3", "PTM", "ETMv4", "ETE"};
  std::set<std::string_view> kinds;
  for (const auto& unit : *stream.coresight.units)
    kinds.insert(names[static_cast<std::size_t>(unit.kind)]);
  return fmt::format("CoreSight{}{}", kinds.empty() ? "" : " ", fmt::join(kinds, " "));
}

void add_facts(const Recording& recording, Inventory& inventory) {
  const auto add = [&](std::string_view name, std::string_view value) {
    if (!value.empty()) inventory.facts.emplace_back(name, value);
  };
  add("file", recording.name);
  add("format", recording.kind);
  if (const auto* source = recording.note(NoteKind::source)) add("source", source->text);
  std::set<std::string> kinds;
  for (const recording::Stream& stream : recording.streams) kinds.insert(trace_kind_text(stream));
  add("trace", kinds.empty() ? "none" : fmt::to_string(fmt::join(kinds, ", ")));
  add("command", fmt::to_string(fmt::join(recording.command_line, " ")));
  if (const auto host = recording.machines.find(0); host != recording.machines.end()) {
    add("host", host->second.hostname);
    add("kernel", host->second.os_release);
  }
  add("architecture", recording.architecture);
  add("processor", recording.cpu_description);
  if (const auto cpu =
          recording.streams.empty() ? std::nullopt : recording.streams.front().pt.cpu) {
    add("cpu", fmt::format("{}/{}/{}", cpu->family, cpu->model, cpu->stepping));
  }
}

void add_time_span(const flow::Scene& scene, Inventory& inventory) {
  const Recording& recording = scene.recording();
  const auto see = [&](Nanoseconds time) {
    if (time == 0) return;
    inventory.first_time = std::min(inventory.first_time, time);
    inventory.last_time = std::max(inventory.last_time, time);
  };
  for (const auto& change : recording.changes) see(change.time);
  for (const auto& change : recording.switches) see(change.time);
  if (inventory.last_time != 0) return;
  for (std::size_t index = 0; index < recording.streams.size(); ++index) {
    const recording::Stream& stream = recording.streams[index];
    if (!stream.timed || stream.protocol != recording::Protocol::intel_pt) continue;
    const flow::TimeIndex times(scene, index, stream);
    const std::uint64_t last = pt::find_psb_before(stream.bytes, stream.bytes.size()).value_or(0);
    for (const auto& point : {times.point_from(0), times.point_from(last)})
      see(point ? point->time : 0);
  }
}

void add_threads(const flow::Scene& scene, const Selection& selection, Inventory& inventory) {
  const Recording& recording = scene.recording();
  std::map<std::pair<std::int32_t, std::int32_t>, std::uint64_t> bytes;  // by machine and tid
  std::map<std::int32_t, std::set<std::int32_t>> vcpus;
  for (const recording::Stream& stream : recording.streams) {
    inventory.trace_bytes += stream.bytes.size();
    inventory.losses += stream.losses.size();
    if (stream.tid != -1) bytes[{stream.machine, stream.tid}] += stream.bytes.size();
    if (stream.machine != 0) vcpus[stream.machine].insert(stream.cpu);
  }
  for (const recording::VirtualCpu& cpu : scene.virtual_cpus()) vcpus[cpu.machine].insert(cpu.vcpu);
  for (const auto& [machine, numbers] : vcpus) inventory.guests[machine] = numbers.size();
  for (const flow::ThreadName& thread : scene.threads()) {
    Selection by_thread = selection;
    by_thread.vcpus.clear();
    if (!flow::selects(by_thread,
                       {.machine = thread.machine, .pid = thread.pid, .tid = thread.tid}))
      continue;
    inventory.threads.push_back(
        {thread.machine, thread.pid, thread.tid, thread.comm, bytes[{thread.machine, thread.tid}]});
  }
  std::ranges::stable_sort(inventory.threads, std::greater<>(), &Inventory::Thread::trace_bytes);
}

void add_modules(const flow::Scene& scene, Inventory& inventory) {
  std::set<std::pair<std::string, std::string>> listed;
  for (const image::Module* module : scene.modules()) {
    const std::string build_id = image::hex_of(module->build_id());
    if (!listed.emplace(module->path(), build_id).second) continue;
    inventory.modules.push_back({module->path(), build_id, module->problem()});
  }
}

std::string note_text(const recording::Note& note) {
  switch (note.kind) {
    case NoteKind::slowed:
    case NoteKind::remark:
      return std::string(note.text);
    case NoteKind::untraced:
      return fmt::format("process {} ran untraced: {}", note.task.pid, note.text);
    case NoteKind::crash:
      return fmt::format("thread {} was killed by signal {}", note.task.tid, note.value);
    case NoteKind::snapshot:
      return fmt::format("snapshot at {} ns: {}", note.time, note.text);
    case NoteKind::stopped_early:
      return fmt::format("tracing stopped early: {}", note.text);
    case NoteKind::exit_status:
      return fmt::format("the command exited with status {}", note.value);
    default:
      return "";
  }
}

}  // namespace

Inventory take_inventory(const flow::Scene& scene, const Selection& selection) {
  Inventory inventory;
  add_facts(scene.recording(), inventory);
  add_time_span(scene, inventory);
  add_threads(scene, selection, inventory);
  add_modules(scene, inventory);
  for (const recording::Note& note : scene.recording().notes) {
    if (std::string text = note_text(note); !text.empty())
      inventory.notes.push_back(std::move(text));
  }
  return inventory;
}

}  // namespace hwtrace::output
