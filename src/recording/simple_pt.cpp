// The files that simple-pt's sptcmd leaves: PREFIX.N, .cpuid, .sideband and .maps.

#include <algorithm>
#include <filesystem>

#include "base/fail.h"
#include "base/text.h"
#include "pt/sync.h"
#include "recording/limits.h"
#include "recording/readers.h"

namespace hwtrace::recording {
namespace {

constexpr std::int32_t first_made_up_pid = 1 << 30;  // above any real one
constexpr std::uint64_t bus_hertz = 100'000'000;

struct UnitFacts {
  std::optional<unsigned> family;
  std::optional<unsigned> model;
  unsigned stepping = 0;
  pt::ClockConfig clock;
};

// `label` is as the cpuid file or a "meta" line has it, in lowercase.
void set_fact(UnitFacts& facts, std::string_view label, std::string_view values) {
  const auto first = number_from<unsigned>(take_word(values));
  if (!first) return;
  if (label.ends_with("family")) facts.family = first;
  if (label.ends_with("model")) facts.model = first;
  if (label.ends_with("stepping")) facts.stepping = *first;
  if (label.ends_with("turbo ratio") || label == "nom_freq")
    facts.clock.nominal_ratio = *first & 0xff;
  if (label == "mtc_freq" && *first != 0) facts.clock.mtc_period = (*first - 1) & 0xf;
  if (label.ends_with("tsc ratio") || label == "tsc_ratio") {
    facts.clock.tsc_ctc_denominator = *first;
    facts.clock.tsc_ctc_numerator = number_from<unsigned>(take_word(values)).value_or(0);
  }
}

void read_cpuid(std::string_view text, UnitFacts& facts) {
  while (!text.empty()) {
    const std::string_view line = take_line(text);
    const std::size_t colon = line.rfind(':');
    if (colon == std::string_view::npos) continue;
    std::string label;
    for (std::string_view words = line.substr(0, colon); !words.empty();) {
      label += " " + lowercase(take_word(words));
    }
    set_fact(facts, label, line.substr(colon + 1));
  }
}

struct SidebandLine {
  std::int32_t pid = 0;
  Address cr3 = 0;
  FileMapping mapping;
};

// "SECONDS PID CR3 ADDRESS OFFSET [LENGTH] PATH". The numbers' bases depend on whether the line
// comes from a trace event or, with time 0, from a maps file.
std::optional<SidebandLine> parse_mapping_line(std::string_view line) {
  const std::string_view time = take_word(line);
  if (time.empty() || time.find_first_not_of("0123456789.") != std::string_view::npos) return {};
  const bool from_maps = time.find_first_not_of("0.") == std::string_view::npos;
  const auto pid = number_from<std::int32_t>(take_word(line));
  const auto cr3 = number_from(take_word(line), 16);
  const auto start = number_from(take_word(line), 16);
  const auto offset = number_from(take_word(line), from_maps ? 16 : 10);
  // Without a length, the file's own size ends it, or a later mapping.
  std::string_view rest = line;
  const auto size = number_from(take_word(rest), from_maps ? 10 : 16);
  const std::string_view path = trimmed(size ? rest : line);
  if (!pid || !cr3 || !start || !offset || path.empty()) return {};
  return SidebandLine{*pid, *cr3, {*start, std::min(size.value_or(0), ~*start), *offset, path}};
}

// Each page table becomes a process of its own, since exec keeps the pid but not the code.
void add_mapping(Recording& recording, const SidebandLine& line) {
  const auto next_pid = static_cast<std::int32_t>(recording.page_tables.size() + first_made_up_pid);
  const auto [table, is_new] =
      recording.page_tables.try_emplace(line.cr3 & ~Address{0xfff}, next_pid);
  const Task task{table->second, table->second};
  if (recording.changes.size() >= limit::changes) {
    fail("{} is past the limit of {} mappings", recording.name, limit::changes);
  }
  if (line.pid > 0 || is_new) recording.real_pids[task.pid] = line.pid > 0 ? line.pid : -1;
  const std::string_view path = line.mapping.path;
  if (is_new) recording.changes.push_back({0, task, false, Name{path.substr(path.rfind('/') + 1)}});
  if (line.mapping.start != 0) recording.changes.push_back({0, task, false, line.mapping});
}

void read_sideband(Recording& recording, std::string_view text, UnitFacts& facts) {
  std::size_t ignored = 0;
  std::size_t first_ignored = 0;
  for (std::size_t number = 1; !text.empty(); ++number) {
    const std::string_view whole = trimmed(take_line(text));
    bool understood = whole.empty() || whole.starts_with('#');
    // A logger may have put words of its own in front.
    std::string_view line = whole;
    for (int skipped = 0; !understood && skipped < 8; ++skipped) {
      const auto mapping = parse_mapping_line(line);
      if (mapping) add_mapping(recording, *mapping);
      const bool is_meta = lowercase(take_word(line)) == "meta";
      if (is_meta) {
        const std::string label = lowercase(take_word(line));
        set_fact(facts, label, line);
      }
      understood = mapping || is_meta;
    }
    if (!understood && ignored++ == 0) first_ignored = number;
  }
  if (ignored != 0) {
    recording.warnings.push_back(fmt::format(
        "the sideband file has lines that are not 'TIME PID CR3 ADDRESS OFFSET LENGTH PATH': {}, "
        "from line {} on",
        ignored, first_ignored));
  }
}

// Old sideband has no lengths; a mapping then reaches to the next one of its process.
void bound_open_mappings(Recording& recording) {
  constexpr std::uint64_t longest = 1 << 30;
  std::map<std::pair<std::int32_t, Address>, FileMapping*> ordered;
  for (Change& change : recording.changes) {
    auto* mapping = std::get_if<FileMapping>(&change.what);
    if (mapping != nullptr) ordered[{change.task.pid, mapping->start}] = mapping;
  }
  for (auto entry = ordered.begin(); entry != ordered.end(); ++entry) {
    FileMapping& mapping = *entry->second;
    const auto next = std::next(entry);
    const bool is_last = next == ordered.end() || next->first.first != entry->first.first;
    const Address end = is_last ? ~Address{0} : next->first.second;
    if (mapping.size == 0) mapping.size = std::min(longest, end - mapping.start);
  }
}

}  // namespace

bool has_simple_pt_files(const std::string& prefix) {
  std::error_code error;
  return std::filesystem::exists(prefix + ".sideband", error) ||
         std::filesystem::exists(prefix + ".cpuid", error);
}

void read_simple_pt_buffers(Recording& recording, const std::string& prefix) {
  const std::filesystem::path whole = std::filesystem::absolute(prefix);
  const std::string stem = whole.filename().string() + ".";
  std::map<std::int32_t, std::string> buffers;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(whole.parent_path(), error)) {
    const std::string name = entry.path().filename();
    if (!name.starts_with(stem)) continue;
    if (const auto cpu = number_from<std::uint16_t>(name.substr(stem.size())))
      buffers[*cpu] = entry.path();
  }
  for (const auto& [cpu, path] : buffers) {
    Rope trace(load_file(recording, path));
    if (pt::find_psb(trace, 0) < trace.size()) add_raw_stream(recording, std::move(trace), cpu);
  }
  recording.kind = "simple-pt output";
  if (recording.streams.empty()) {
    recording.why_no_trace = fmt::format(
        "there is no {}N with trace in it; record one with 'sptcmd CMD' or 'hwtrace record -- CMD'",
        stem);
  }
}

void read_simple_pt_sideband(Recording& recording, std::string_view sideband) {
  UnitFacts ignored;
  read_sideband(recording, sideband, ignored);
}

void read_simple_pt_text(Recording& recording, std::string_view cpuid, std::string_view sideband) {
  UnitFacts facts;
  read_cpuid(cpuid, facts);
  read_sideband(recording, sideband, facts);
  bound_open_mappings(recording);
  if (facts.clock.nominal_ratio != 0)
    recording.rate = rate_of(facts.clock.nominal_ratio * bus_hertz);
  for (Stream& stream : recording.streams) {
    if (facts.family && facts.model)
      stream.pt.cpu = CpuModel{*facts.family, *facts.model, facts.stepping};
    stream.pt.clock = facts.clock;
  }
}

// PREFIX.maps is not read: sptcmd has already folded it into the sideband.
void read_simple_pt_files(Recording& recording, const std::string& prefix) {
  const auto text_of = [&](const std::string& path) {
    std::error_code error;
    if (!std::filesystem::exists(path, error)) return std::string_view{};
    const std::string_view text = recording.keep(load_text(recording, path));
    if (text.empty()) recording.warnings.push_back(path + " is empty");
    return text;
  };
  read_simple_pt_text(recording, text_of(prefix + ".cpuid"), text_of(prefix + ".sideband"));
}

}  // namespace hwtrace::recording
