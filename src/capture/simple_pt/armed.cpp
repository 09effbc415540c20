#include "capture/simple_pt/armed.h"

#include <fcntl.h>

#include <cinttypes>
#include <cstdio>
#include <set>
#include <sstream>

#include "base/fail.h"
#include "capture/process.h"

namespace hwtrace::capture::simple_pt {
namespace {

constexpr const char* state_folder = "/run/hwtrace-simple-pt";
constexpr const char* tracing_instance = "/sys/kernel/tracing/instances/hwtrace";
constexpr std::uint64_t x86_page_size = 4096;

std::string state_file() { return fmt::format("{}/settings", state_folder); }

std::string in_instance(std::string_view file) {
  return fmt::format("{}/{}", tracing_instance, file);
}

// A line of ptout.sideband, in the form that its events have.
std::string mapping_line(double seconds, std::int32_t pid, std::uint64_t cr3,
                         const MemoryRegion& region) {
  return fmt::format("{:.6f} {} {:x} {:x} {} {:x}\t{}\n", seconds, pid, cr3, region.start,
                     region.file_offset, region.end - region.start, region.path);
}

// "bash-412 [001] d.... 73.250114: mmap_cr3: cr3=1a2000, pgoff=2, addr=..., len=..., pid=412
// fn=..."
std::string line_for_mmap(const std::string& event) {
  const auto name = event.find(": mmap_cr3: ");
  if (name == event.npos) return "";
  std::uint64_t cr3 = 0;
  std::uint64_t size = 0;
  std::int32_t pid = 0;
  MemoryRegion region;
  int path_at = 0;
  std::sscanf(&event[name],
              ": mmap_cr3: cr3=%" SCNx64 ", pgoff=%" SCNx64 ", addr=%" SCNx64 ", len=%" SCNx64
              ", pid=%d fn=%n",
              &cr3, &region.file_offset, &region.start, &size, &pid, &path_at);
  if (path_at == 0) return "";
  region.file_offset *= x86_page_size;
  region.end = region.start + size;
  region.path = event.substr(name + path_at);
  return mapping_line(std::strtod(&event[event.rfind(' ', name) + 1], nullptr), pid, cr3, region);
}

std::string lines_for_process(Recorder& recorder, const std::string& event,
                              std::set<std::int32_t>& done) {
  const auto name = event.find(": process_cr3: ");
  std::uint64_t cr3 = 0;
  std::int32_t pid = 0;
  if (name == event.npos ||
      std::sscanf(&event[name], ": process_cr3: pid=%d cr3=%" SCNx64, &pid, &cr3) != 2 ||
      !done.insert(pid).second) {
    return "";
  }
  recorder.add({0, {pid, pid}, sideband::Name{thread_name(pid, pid)}});
  std::string lines;
  for (const MemoryRegion& region : memory_regions(pid)) {
    if (region.executable && region.has_file()) lines += mapping_line(0, pid, cr3, region);
  }
  return lines;
}

}  // namespace

bool remember_arming(System& system, const Settings& earlier) {
  std::string text;
  for (const auto& [parameter, value] : earlier) text += fmt::format("{}={}\n", parameter, value);
  system.make_folder(state_folder);
  system.open(state_file(), O_WRONLY | O_CREAT);
  if (!system.write_text(state_file(), text)) fail_errno("cannot write {}", state_file());
  system.make_folder(tracing_instance);
  return system.write_text(in_instance("events/pttp/mmap_cr3/enable"), "1") &&
         system.write_text(in_instance("events/pttp/process_cr3/enable"), "1");
}

std::optional<Settings> settings_before_arming(System& system) {
  const std::optional<std::string> text = system.read_text(state_file());
  if (!text) return std::nullopt;
  Settings settings;
  std::istringstream lines(*text);
  for (std::string line; std::getline(lines, line);) {
    const auto equals = line.find('=');
    if (equals != line.npos) settings.emplace_back(line.substr(0, equals), line.substr(equals + 1));
  }
  return settings;
}

void forget_arming(System& system) {
  for (const std::string& path :
       {std::string(tracing_instance), state_file(), std::string(state_folder)})
    system.remove(path);
}

void record_address_spaces(Recorder& recorder, System& system, const Driver& driver) {
  const std::string earlier = driver.get("enumerate_all");
  driver.set("enumerate_all", "1");
  driver.set("enumerate_all", earlier);
  std::istringstream events(system.read_text(in_instance("trace")).value_or(""));
  std::set<std::int32_t> listed;
  std::string lines;
  for (std::string event; std::getline(events, event);) {
    lines += line_for_mmap(event) + lines_for_process(recorder, event, listed);
  }
  if (listed.empty()) {
    recorder.tell(
        "simple-pt listed no processes, so those from before --arm will show as gaps; "
        "load it with tasklist_lock_ptr=ADDRESS");
  }
  recorder.add({.what = sideband::Note{.kind = sideband::NoteKind::cr3_mappings, .text = lines}});
}

}  // namespace hwtrace::capture::simple_pt
