#include <fmt/core.h>

#include <algorithm>

#include "base/units.h"
#include "output/escape.h"
#include "output/human.h"
#include "output/inventory.h"

namespace hwtrace::output {
namespace {

constexpr std::size_t listed_by_default = 20;

std::string id_text(std::int32_t id) { return id == -1 ? "-" : std::to_string(id); }

class InventoryPage {
 public:
  InventoryPage(bool all, bool colour) : all_(all), paint_{colour} {}

  void add_fact(std::string_view name, const std::string& value) {
    text += fmt::format("{} {}\n", paint_(Ink::faint, fmt::format("{:<12}", name)), value);
  }

  template <typename Items, typename Row>
  void add_list(std::string_view noun, const Items& items, std::vector<Table::Heading> headings,
                Row row) {
    if (items.empty()) return;
    Table table(std::move(headings));
    std::size_t listed = 0;
    for (const auto& item : items) {
      if (!all_ && listed == listed_by_default) break;
      table.add(row(item));
      ++listed;
    }
    text += fmt::format("\n{}\n{}", paint_(Ink::bold, counted(items.size(), noun)),
                        table.text(paint_, "  "));
    if (listed < items.size())
      text += fmt::format("  and {} more; --all lists them\n", items.size() - listed);
  }

  std::string text;

 private:
  bool all_;
  Palette paint_;
};

void add_overview(InventoryPage& page, const Inventory& inventory,
                  const recording::Recording& recording) {
  for (const auto& [name, value] : inventory.facts) page.add_fact(name, printable(value));
  page.add_fact("size", fmt::format("{}, with {} of trace", size_text(recording.file_bytes),
                                    size_text(inventory.trace_bytes)));
  if (inventory.last_time != 0) {
    page.add_fact("time", fmt::format("{}, from {} to {} ns",
                                      duration_text(inventory.last_time - inventory.first_time),
                                      inventory.first_time, inventory.last_time));
  }
  if (!recording.streams.empty()) {
    page.add_fact("gaps", inventory.losses == 0 ? "none noted by the recorder"
                                                : fmt::format("{} where trace was lost",
                                                              count_text(inventory.losses)));
  }
}

}  // namespace

std::string inventory_text(const Inventory& inventory, const recording::Recording& recording,
                           bool all, bool colour) {
  using Row = std::vector<std::string>;
  InventoryPage page(all, colour);
  add_overview(page, inventory, recording);
  page.add_list("note", inventory.notes, {{"text", false}},
                [](const std::string& note) { return Row{printable(note)}; });
  page.add_list("guest", inventory.guests, {{"machine"}, {"vCPUs"}}, [](const auto& guest) {
    return Row{id_text(guest.first), count_text(guest.second)};
  });
  page.add_list("stream", recording.streams, {{"machine"}, {"cpu"}, {"tid"}, {"trace"}, {"losses"}},
                [](const recording::Stream& stream) {
                  return Row{id_text(stream.machine), id_text(stream.cpu), id_text(stream.tid),
                             size_text(stream.bytes.size()), count_text(stream.losses.size())};
                });
  page.add_list("thread", inventory.threads,
                {{"machine"}, {"pid"}, {"tid"}, {"name", false, Ink::name}},
                [](const Inventory::Thread& thread) {
                  return Row{id_text(thread.machine), id_text(thread.pid), id_text(thread.tid),
                             printable(thread.comm)};
                });
  page.add_list("module", inventory.modules,
                {{"build id", false, Ink::faint}, {"code", false}, {"path", false, Ink::name}},
                [](const Inventory::Module& module) {
                  return Row{module.build_id.empty() ? "-" : module.build_id.substr(0, 40),
                             module.problem.empty() ? "found" : "missing", printable(module.path)};
                });
  std::vector<std::string> problems;
  for (const Inventory::Module& module : inventory.modules) {
    if (!module.problem.empty()) problems.push_back(printable(module.problem));
  }
  problems.erase(std::unique(problems.begin(), problems.end()), problems.end());
  page.add_list("problem", problems, {{"cause", false}},
                [](const std::string& problem) { return Row{problem}; });
  if (all) {
    page.add_list("record type", recording.record_counts, {{"count"}, {"type", false}},
                  [](const auto& entry) {
                    return Row{count_text(entry.second), recording::record_name(entry.first)};
                  });
  }
  return std::move(page.text);
}

std::string inventory_json(const Inventory& inventory, const recording::Recording& recording) {
  std::string text = R"({"type":"recording")";
  for (const auto& [name, value] : inventory.facts)
    text += fmt::format(R"(,"{}":"{}")", name, json_escaped(value));
  if (inventory.last_time != 0) {
    text += fmt::format(R"(,"first_time":{},"last_time":{})", inventory.first_time,
                        inventory.last_time);
  }
  text += fmt::format(R"(,"file_bytes":{},"trace_bytes":{},"losses":{}}})"
                      "\n",
                      recording.file_bytes, inventory.trace_bytes, inventory.losses);
  const auto add = [&](std::string_view type, const std::string& fields) {
    text += fmt::format("{{\"type\":\"{}\",{}}}\n", type, fields);
  };
  for (const std::string& note : inventory.notes)
    add("note", fmt::format(R"("text":"{}")", json_escaped(note)));
  for (const auto& [machine, vcpus] : inventory.guests)
    add("guest", fmt::format(R"("machine":{},"vcpus":{})", machine, vcpus));
  for (const recording::Stream& stream : recording.streams) {
    add("stream", fmt::format(R"("machine":{},"cpu":{},"tid":{},"trace_bytes":{},"losses":{})",
                              stream.machine, stream.cpu, stream.tid, stream.bytes.size(),
                              stream.losses.size()));
  }
  for (const Inventory::Thread& thread : inventory.threads) {
    add("thread", fmt::format(R"("machine":{},"pid":{},"tid":{},"comm":"{}")", thread.machine,
                              thread.pid, thread.tid, json_escaped(thread.comm)));
  }
  for (const Inventory::Module& module : inventory.modules) {
    add("module",
        fmt::format(R"("path":"{}","build_id":"{}","problem":"{}")", json_escaped(module.path),
                    module.build_id, json_escaped(module.problem)));
  }
  for (const auto& [type, count] : recording.record_counts) {
    add("records", fmt::format(R"("name":"{}","count":{})", recording::record_name(type), count));
  }
  return text;
}

}  // namespace hwtrace::output
