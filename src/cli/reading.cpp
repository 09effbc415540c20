#include "cli/reading.h"

#include <unistd.h>

namespace hwtrace::cli {
namespace {

using Value = const std::string&;

CodeFile parse_raw_file(Value text) {
  CodeFile file = parse_code_file(text);
  if (!file.address) fail_usage("'{}' is not FILE:ADDR, such as code.bin:401000", printable(text));
  return file;
}

std::vector<std::string> parse_parts(Value text, char separator, std::size_t least,
                                     std::size_t most, std::string_view form) {
  std::vector<std::string> parts = split_list(text, separator);
  if (parts.size() < least || parts.size() > most) {
    fail_usage("'{}' is not {}", printable(text), form);
  }
  return parts;
}

CpuModel parse_cpu_model(Value text) {
  const auto parts = parse_parts(text, '/', 2, 3, "FAMILY/MODEL/STEPPING, such as 6/94/3");
  return {parse_number<unsigned>(parts[0]), parse_number<unsigned>(parts[1]),
          parts.size() > 2 ? parse_number<unsigned>(parts[2]) : 0};
}

AddressRange parse_address_range(Value text) {
  const auto parts = parse_parts(text, '-', 2, 2, "FIRST-LAST, such as 401000-401fff");
  const AddressRange range{parse_address(parts[0]), parse_address(parts[1])};
  if (range.last < range.first) fail_usage("{} ends before it begins", text);
  return range;
}

void parse_time_window(Value text, Selection& selection) {
  const std::size_t dots = text.find("..");
  if (dots == std::string::npos) {
    fail_usage("'{}' is not FROM..TO, such as 1500000..2500000 or 8.25s..", printable(text));
  }
  if (dots != 0) selection.from = parse_duration(text.substr(0, dots));
  if (dots + 2 != text.size()) selection.to = parse_duration(text.substr(dots + 2));
  if (selection.to < selection.from) fail_usage("{} ends before it begins", text);
}

void parse_shard(Value text, Selection& selection) {
  const auto parts = parse_parts(text, '/', 2, 2, "K/N, such as 1/4");
  selection.shard_count = parse_number(parts[1], 1, 1 << 20);
  selection.shard = parse_number(parts[0], 1, selection.shard_count);
}

Option id_list_option(std::string name, std::string help, std::vector<std::int32_t>& ids) {
  return {std::move(name), "LIST", std::move(help), Arity::repeated, [&ids](Value text) {
            for (Value id : split_list(text)) ids.push_back(parse_number<std::int32_t>(id));
          }};
}

template <typename T>
Option setting_option(std::string name, std::string help, std::optional<T>& target, T least,
                      T most = std::numeric_limits<T>::max()) {
  return {std::move(name), "N", std::move(help), Arity::once,
          [&target, least, most](Value text) { target = parse_number(text, least, most); }};
}

// "PID[,OFFSET[,SCALE]]", from `first` on.
GuestFile parse_guest(const std::vector<std::string>& parts, std::size_t first) {
  GuestFile guest{first == 0 ? "" : parts[0], parse_number<std::int32_t>(parts[first], 1)};
  if (parts.size() > first + 1) {
    const bool negative = parts[first + 1].starts_with('-');
    const auto size = parse_number<std::uint64_t>(parts[first + 1].substr(negative ? 1 : 0));
    guest.tsc_offset = static_cast<std::int64_t>(negative ? 0 - size : size);
  }
  if (parts.size() > first + 2) {
    char* end = nullptr;
    guest.tsc_scale = std::strtod(parts.back().c_str(), &end);
    if (*end != '\0' || !(guest.tsc_scale >= 0.001 && guest.tsc_scale <= 1000)) {
      fail_usage("'{}' is not a scale from 0.001 to 1000", printable(parts.back()));
    }
  }
  return guest;
}

void add_guest_options(Command& command, std::vector<GuestFile>& guests) {
  command.options.insert(
      command.options.end(),
      {{"--guest-data", "FILE,PID[,OFFSET[,SCALE]]",
        "Join a perf.data from inside the VM with this pid, whose TSC is the host's * SCALE + "
        "OFFSET",
        Arity::repeated,
        [&](Value text) {
          guests.push_back(
              parse_guest(parse_parts(text, ',', 2, 4, "FILE,PID[,OFFSET[,SCALE]]"), 1));
        }},
       {"--guest-tsc", "PID,OFFSET[,SCALE]", "Only the TSC of the VM with this pid",
        Arity::repeated, [&](Value text) {
          guests.push_back(parse_guest(parse_parts(text, ',', 2, 3, "PID,OFFSET[,SCALE]"), 0));
        }}});
}

void add_selection_options(Command& command, Query& query) {
  Selection& selection = query.selection;
  command.options.insert(
      command.options.end(),
      {id_list_option("--pid", "Only these processes", selection.pids),
       id_list_option("--tid", "Only these threads", selection.tids),
       id_list_option("--machine", "Only these machines: 0 is the host, a guest is its VM's pid",
                      selection.machines),
       id_list_option("--vcpu", "Only these virtual CPUs", selection.vcpus),
       {"--time", "FROM..TO", "Only this span, in nanoseconds or with a unit; an end may be open",
        Arity::once, [&](Value text) { parse_time_window(text, selection); }},
       {"--shard", "K/N", "Only the Kth of N parts, K from 1", Arity::once,
        [&](Value text) { parse_shard(text, selection); }},
       {"--threads", "N", "Decode on N threads; default: one for each core", Arity::once,
        [&](Value text) { query.threads = parse_number(text, 1, 1024); }},
       flag_option("--no-memo", "Decode without remembering steps", query.memo, false)});
}

void add_raw_trace_options(Command& command, RawTraceOptions& raw) {
  command.options.insert(
      command.options.end(),
      {{"--cpu", "FAMILY/MODEL/STEPPING", "The CPU that wrote the trace, for its errata",
        Arity::once, [&](Value text) { raw.cpu = parse_cpu_model(text); }},
       {"--wrap", "OFFSET", "Raw ring: its write position, decimal or 0x hex", Arity::once,
        [&](Value text) { raw.wrap = parse_number<std::uint64_t>(text); }},
       {"--address-range", "FIRST-LAST", "Raw trace: an address filter of the unit",
        Arity::repeated, [&](Value text) { raw.filters.push_back(parse_address_range(text)); }},
       setting_option("--mtc-period", "Raw trace: the unit's MTCFreq", raw.mtc_period, 0U, 15U),
       setting_option("--nominal-ratio", "Raw trace: the CPU's highest non-turbo ratio",
                      raw.nominal_ratio, 1U, 255U),
       setting_option("--tsc-ctc-numerator", "Raw trace: EBX of CPUID 0x15", raw.tsc_ctc_numerator,
                      1U),
       setting_option("--tsc-ctc-denominator", "Raw trace: EAX of CPUID 0x15",
                      raw.tsc_ctc_denominator, 1U),
       setting_option("--tsc-hz", "Raw trace: the time stamp counter's frequency", raw.tsc_hz,
                      std::uint64_t{1})});
}

}  // namespace

void add_code_options(Command& command, CodeOptions& code) {
  command.options.insert(
      command.options.end(),
      {{"--elf", "FILE[:BASE]", "Code from an executable, a library or a core", Arity::repeated,
        [&](Value text) { code.elf.push_back(parse_code_file(text)); }},
       {"--raw", "FILE:ADDR", "Code from bare bytes at a hex address", Arity::repeated,
        [&](Value text) { code.raw.push_back(parse_raw_file(text)); }},
       text_option("--sysroot", "DIR", "Look for the host's files under DIR", code.sysroot),
       text_option("--guest-root", "DIR", "Look for guests' files under DIR", code.guest_root),
       text_option("--kallsyms", "FILE", "A copy of the host's /proc/kallsyms", code.kallsyms),
       text_option("--guest-kallsyms", "FILE", "A copy of a guest's /proc/kallsyms",
                   code.guest_kallsyms)});
}

void add_reading_options(Command& command, Reading& reading) {
  command.options.push_back(text_option(
      "REC", "", "The recording; default: hwtrace.data; - is standard input", reading.path));
  add_delivery_options(command, reading.delivery);
  add_selection_options(command, reading.query);
  add_code_options(command, reading.open.code);
  add_guest_options(command, reading.open.guests);
  add_raw_trace_options(command, reading.open.trace);
}

Option fields_option(RowFormat& rows, const std::string& fields) {
  return {"--fields", "LIST", "Print these columns, tab-separated: " + fields, Arity::once,
          [&rows](Value text) { rows.fields = split_list(text); }};
}

Option layout_option(RowFormat& rows) {
  return choice_option<Layout>(
      "--format", "For people, tab-separated, or JSON Lines", rows.layout,
      {{"text", Layout::text}, {"tsv", Layout::tsv}, {"json", Layout::json}});
}

std::vector<std::string> files_of(const CodeOptions& code) {
  std::vector<std::string> paths = {code.kallsyms, code.guest_kallsyms};
  for (const auto* files : {&code.elf, &code.raw}) {
    for (const CodeFile& file : *files) paths.push_back(file.path);
  }
  return paths;
}

int run_reading(const Reading& reading,
                const std::function<Findings(const Trace&, const Query&, Output&)>& answer) {
  std::vector<std::string> inputs = files_of(reading.open.code);
  inputs.push_back(reading.path);
  return deliver(reading.delivery, inputs, [&](Output& out, const Progress& progress) {
    const Trace trace = Trace::open(reading.path, reading.open, reading.without_trace);
    if (!reading.delivery.path.empty()) refuse_to_overwrite(reading.delivery, trace.files());
    Query query = reading.query;
    query.progress = progress;
    Findings findings = answer(trace, query, out);
    const std::vector<std::string> warnings = trace.warnings();
    findings.notes.insert(findings.notes.begin(), warnings.begin(), warnings.end());
    // With more shards than work, some have none.
    if (query.selection.shard_count > 1) findings.decoded = true;
    return findings;
  });
}

}  // namespace hwtrace::cli
