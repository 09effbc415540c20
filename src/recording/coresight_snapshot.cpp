// Arm's snapshot format: ini files that describe cores, their memory, trace units and buffers.

#include <ini.h>

#include <algorithm>
#include <set>

#include "base/bytes.h"
#include "base/fail.h"
#include "base/paths.h"
#include "base/text.h"
#include "recording/limits.h"
#include "recording/readers.h"

namespace hwtrace::recording {
namespace {

// Names of sections and keys are in lowercase, and a register's is without its "(id:...)".
class Ini {
 public:
  using Entries = std::vector<std::pair<std::string, std::string>>;

  Ini(std::string path, std::string_view text) : path_(std::move(path)) {
    // inih would take an indented line for the rest of the one before, and ":" for "=".
    std::string lines;
    while (!text.empty()) {
      std::string line(trimmed(take_line(text)));
      line.resize(std::min({line.size(), line.find(" #"), line.find("\t#")}));
      const std::size_t equals = line.find('=');
      const std::size_t bracket = line.find('(');
      if (equals != std::string::npos && bracket < equals) line.erase(bracket, equals - bracket);
      lines += line + '\n';
    }
    ini_parse_string(lines.c_str(), add_entry, this);
  }

  const std::map<std::string, Entries>& sections() const { return sections_; }

  const Entries& section(const std::string& name) const {
    static const Entries none;
    const auto found = sections_.find(name);
    return found == sections_.end() ? none : found->second;
  }

  std::string text(const std::string& name, std::string_view key) const {
    const Entries& entries = section(name);
    const auto found = std::ranges::find(entries, key, &Entries::value_type::first);
    return found == entries.end() ? "" : found->second;
  }

  std::string needed_text(const std::string& name, std::string_view key) const {
    std::string value = text(name, key);
    if (value.empty()) fail("{} has no '{}' in its [{}] section", path_, key, name);
    return value;
  }

  std::uint64_t number(const std::string& name, std::string_view key,
                       std::optional<std::uint64_t> otherwise = std::nullopt) const {
    if (otherwise && text(name, key).empty()) return *otherwise;
    const std::string value = needed_text(name, key);
    const auto parsed = number_from(value);
    if (!parsed) fail("{}: '{}' in [{}] is not a number: {}", path_, key, name, value);
    return *parsed;
  }

 private:
  static int add_entry(void* self, const char* section, const char* key, const char* value) {
    std::string_view text = value;
    if (text.size() >= 2 && text.front() == '"' && text.back() == '"') {
      text = text.substr(1, text.size() - 2);
    }
    static_cast<Ini*>(self)->sections_[lowercase(trimmed(section))].emplace_back(lowercase(key),
                                                                                 text);
    return 1;
  }

  std::string path_;
  std::map<std::string, Entries> sections_;
};

std::vector<std::string> names_in_list(std::string list) {
  std::ranges::replace(list, ',', '\n');
  std::vector<std::string> names;
  for (std::string_view rest = list; !rest.empty();)
    names.push_back(lowercase(trimmed(take_line(rest))));
  return names;
}

std::optional<TraceUnit> unit_of(const Ini& device) {
  const std::string type = lowercase(device.text("device", "type"));
  const auto read = [&](std::string_view name, std::optional<std::uint64_t> otherwise = {}) {
    return static_cast<std::uint32_t>(device.number("regs", name, otherwise));
  };
  TraceUnit unit;
  if (type.starts_with("etm3") || type.starts_with("ptm") || type.starts_with("pft")) {
    unit.kind = type.starts_with("etm3") ? TraceUnit::Kind::etm3 : TraceUnit::Kind::ptm;
    unit.config = read("etmcr");
    unit.trace_id = read("etmtraceidr") & 0x7f;
    unit.id = {read("etmidr"), read("etmccer")};
    return unit;
  }
  if (!type.starts_with("etm4") && !type.starts_with("ete")) return std::nullopt;
  unit.kind = type.starts_with("ete") ? TraceUnit::Kind::ete : TraceUnit::Kind::etm4;
  unit.config = read("trcconfigr");
  unit.trace_id = read("trctraceidr") & 0x7f;
  unit.id = {read("trcidr0"), read("trcidr1", 0x4100f403), read("trcidr2")};
  for (unsigned i = 8; i < unit.id.size(); ++i) unit.id[i] = read(fmt::format("trcidr{}", i), 0);
  unit.architecture = read("trcdevarch", 0x47705a13);
  return unit;
}

class SnapshotReader {
 public:
  SnapshotReader(Recording& recording, std::string folder)
      : recording_(recording), folder_(std::move(folder)) {}

  void read() {
    const Ini snapshot = load_ini("snapshot.ini");
    const Ini trace = load_ini(snapshot.needed_text("trace", "metadata"));
    if (snapshot.section("device_list").size() > limit::trace_units) {
      fail("{} is past the limit of {} devices", recording_.name, limit::trace_units);
    }
    std::set<std::string> listed;
    for (const auto& [key, file] : snapshot.section("device_list")) {
      if (listed.insert(path_of(file)).second) add_device(load_ini(file));
    }
    if (const std::uint64_t hertz = trace.number("timestamp", "frequency", 0))
      recording_.rate = rate_of(hertz);
    std::map<std::string, std::string> buffers;  // the section of each
    for (const std::string& section :
         names_in_list(trace.needed_text("trace_buffers", "buffers"))) {
      if (!section.empty()) buffers[lowercase(trace.needed_text(section, "name"))] = section;
    }
    for (const auto& [source, unit] : units_) {
      std::vector<std::string> names = names_in_list(trace.text("source_buffers", source));
      if (trace.section("source_buffers").empty() && buffers.size() == 1)
        names = {buffers.begin()->first};
      for (const std::string& name : names) {
        if (!buffers.contains(name))
          fail("the snapshot sends {} to the buffer {}, but has no buffer of that name", source,
               name);
        add_stream(trace, buffers[name], source, unit);
      }
    }
  }

 private:
  std::string path_of(std::string file) const {
    std::ranges::replace(file, '\\', '/');
    const auto path = resolve_under(folder_, file);
    if (!path) fail("the snapshot names {}, which is not in {}", file, folder_);
    return *path;
  }

  Bytes bytes_of_file(const std::string& file) {
    const auto [entry, is_new] = files_.try_emplace(path_of(file));
    if (is_new) entry->second = load_file(recording_, entry->first);
    return entry->second;
  }

  Ini load_ini(const std::string& file) {
    const std::string path = path_of(file);
    return {path, load_text(recording_, path)};
  }

  void add_device(const Ini& device) {
    const std::string device_name = lowercase(device.needed_text("device", "name"));
    if (const auto unit = unit_of(device)) units_.emplace_back(device_name, *unit);
    if (lowercase(device.text("device", "class")) != "core") return;
    const Core core{static_cast<std::int32_t>(cores_.size()),
                    lowercase(device.text("device", "type")).contains("-m")};
    cores_[device_name] = core;
    for (const auto& [name, entries] : device.sections()) {
      if (!name.starts_with("dump")) continue;
      const std::string file = device.needed_text(name, "file");
      Bytes bytes = bytes_of_file(file);
      bytes =
          bytes.subspan(std::min<std::uint64_t>(device.number(name, "offset", 0), bytes.size()));
      const std::uint64_t length = device.number(name, "length", 0);
      if (length != 0 && length < bytes.size()) bytes = bytes.first(length);
      recording_.dumps.emplace(
          core.cpu, CopiedCode{device.number(name, "address"), bytes, recording_.keep(file)});
    }
  }

  void add_stream(const Ini& trace, const std::string& buffer, const std::string& source,
                  TraceUnit unit) {
    for (const auto& [name, traced_by] : trace.section("core_trace_sources")) {
      const auto core = cores_.find(name);
      if (lowercase(traced_by) != source || core == cores_.end()) continue;
      unit.cpu = core->second.cpu;
      unit.is_microcontroller = core->second.is_microcontroller;
    }
    if (unit.cpu < 0) {
      recording_.warnings.push_back(
          fmt::format("[core_trace_sources] names none of the snapshot's cores for {}, so it has "
                      "no memory dumps",
                      source));
    }
    const std::string format = lowercase(trace.text(buffer, "format"));
    if (format != "coresight" && format != "source_data" && !format.empty()) {
      fail("buffer {} has the format '{}'; hwtrace reads 'coresight' and 'source_data'", buffer,
           format);
    }
    const Bytes bytes = bytes_of_file(trace.needed_text(buffer, "file"));
    const bool framed = format != "source_data";
    recording_.streams.push_back(
        {.protocol = Protocol::coresight,
         .cpu = unit.cpu,
         .bytes = Rope(bytes),
         .coresight = {std::make_shared<const std::vector<TraceUnit>>(1, unit),
                       {{0, bytes.size(), framed, unit.cpu}}}});
  }

  struct Core {
    std::int32_t cpu = -1;
    bool is_microcontroller = false;
  };

  Recording& recording_;
  std::string folder_;
  std::map<std::string, Bytes> files_;
  std::map<std::string, Core> cores_;
  std::vector<std::pair<std::string, TraceUnit>> units_;
};

}  // namespace

void read_coresight_snapshot(Recording& recording, const std::string& folder) {
  recording.kind = "CoreSight snapshot";
  SnapshotReader(recording, folder).read();
  if (recording.streams.empty()) {
    recording.why_no_trace =
        "[source_buffers] names no device whose type is ETM3, ETM4, ETE or PTM";
  }
}

}  // namespace hwtrace::recording
