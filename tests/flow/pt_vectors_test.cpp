// Intel's conformance vectors. These habits of libipt's reports are exempt:
//  1. Block boundaries and block counts.
//  2. Tick events. Their times are checked as the times of the instructions before them.
//  3. The offset of an error, its address unless code is missing there, and its place among events.
//  4. The order of events that have no instruction between them and do not themselves move the
//     flow: libipt's follows its queues. The order of those that move the flow is checked.
//  5. An end_of_trace event: a hwtrace flow just ends.
//  6. An error that is repeated while resynchronising, and an error for an unknown CPU.

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "pt/clock.h"
#include "pt/packet_reader.h"
#include "pt/sync.h"
#include "pt_harness.h"
#include "support/workspace.h"

namespace hwtrace::test {
namespace {

using Json = nlohmann::json;
using pt::PacketKind;

std::uint64_t number(const Json& value) {
  return value.is_string() ? std::stoull(value.get<std::string>(), nullptr, 0)
                           : value.get<std::uint64_t>();
}

std::string hex(std::uint64_t value) { return fmt::format("{:#x}", value); }

std::optional<CpuModel> cpu_of(const Json& cpu) {
  if (cpu.is_null()) return std::nullopt;
  return CpuModel{cpu["family"], cpu["model"]};
}

pt::TraceConfig config_of(const Json& options, const Json& cpu) {
  pt::TraceConfig config{.cpu = cpu_of(cpu), .event_trace = options.value("iflags_events", false)};
  config.clock = {options.value("mtc_freq", 0U), options.value("cpuid_0x15_ebx", 0U),
                  options.value("cpuid_0x15_eax", 0U), options.value("nominal_freq", 0U),
                  options.value("keep_calibration_on_overflow", false)};
  for (const Json& range : options.value("address_filters", Json::array())) {
    config.filters.push_back({number(range["first"]), number(range["last"])});
  }
  return config;
}

Json packet_json(const pt::Packet& packet, std::uint64_t offset) {
  Json json = {{"offset", offset},
               {"kind", packet.kind == PacketKind::corrupt_tma ? "invalid" : name_of(packet.kind)}};
  const std::string payload = payload_text(packet, 0);
  if (carries_ip(packet.kind)) {
    json["ip_bytes"] = packet.extra;
    if (packet.extra != 0) json["ip_payload"] = "0x" + payload;
  } else if (packet.kind == PacketKind::tnt8 || packet.kind == PacketKind::tnt64) {
    json["bits"] = payload;
  } else if (!payload.empty()) {
    json["payload"] = payload;
  }
  return json;
}

void check_packets(const Rope& trace, const Json& options, const Json& variant, const Json& cpu) {
  const pt::Errata errata = pt::errata_of(cpu_of(cpu));
  pt::Clock clock(config_of(options, cpu).clock, errata);
  pt::PacketReader reader(
      trace, options.value("start_without_psb", false) ? 0 : pt::find_psb(trace, 0), errata);
  Json packets = Json::array();
  Json error_offsets = Json::array();
  while (!reader.at_end()) {
    const std::uint64_t offset = reader.offset();
    const pt::Packet packet = reader.next();
    if (packet.kind == PacketKind::invalid) error_offsets.push_back(offset);
    if (packet.size == 0 || (packet.kind == PacketKind::cyc && options.value("ignore_cyc", false)))
      continue;
    const pt::Clock before = clock;
    clock.apply(packet);
    Json json = packet_json(packet, offset);
    Json expected = variant["packets"].at(packets.size());
    if (expected.contains("time")) json["time"] = clock.ticks();
    if (expected.contains("time_delta"))
      json["time_delta"] = static_cast<std::int64_t>(clock.ticks() - before.ticks());
    if (expected.contains("calibration")) {
      const auto change = static_cast<std::int64_t>(clock.cycle_rate() - before.cycle_rate());
      json["calibration"] =
          fmt::format("{:+.3f}", static_cast<double>(change) / (1 << pt::Clock::rate_shift));
    }
    if (options.value("show_calibration", false) && packet.kind == PacketKind::mtc &&
        clock.cycle_rate() == 0) {
      json["payload"] = payload_text(packet, 0) + " fcr <unavailable>";
    }
    packets.push_back(json);
  }
  EXPECT_EQ(packets, variant["packets"]);
  Json expected_offsets = Json::array();
  for (const Json& error : variant["packet_errors"]) expected_offsets.push_back(error["offset"]);
  EXPECT_EQ(error_offsets, expected_offsets);
}

// The fields of an Event Trace event; `data` holds the EVD payloads by type.
Json cpu_event_json(const Event& event, const std::map<std::uint32_t, std::uint64_t>& data) {
  using enum pt::CfeType;
  static const std::map<pt::CfeType, const char*> names = {{interrupt, "event_interrupt"},
                                                           {iret, "iret"},
                                                           {smi, "smi"},
                                                           {rsm, "rsm"},
                                                           {sipi, "sipi"},
                                                           {init, "init"},
                                                           {vm_entry, "vmentry"},
                                                           {vm_exit, "vmexit"},
                                                           {vm_exit_interrupt, "vmexit"},
                                                           {shutdown, "shutdown"},
                                                           {user_interrupt, "uintr"},
                                                           {uiret, "uiret"},
                                                           {software_interrupt, "swintr"},
                                                           {syscall, "syscall"}};
  const auto type = static_cast<pt::CfeType>(event.detail);
  if (!names.contains(type)) return nullptr;
  Json json = {{"kind", names.at(type)}};
  if (type == interrupt || type == user_interrupt || type == software_interrupt)
    json["value"] = std::to_string(event.value);
  if (type == sipi) json["value"] = fmt::format("{:x}", event.value);
  if (type == vm_exit_interrupt) json["intr"] = "0x" + std::to_string(event.value);
  for (const auto& [index, name] :
       std::map<std::uint32_t, const char*>{{0, "cr2"}, {1, "vmxq"}, {2, "vmxr"}}) {
    if (data.contains(index)) json[name] = hex(data.at(index));
  }
  return json;
}

Json power_event_json(const Event& event) {
  const auto state = [&](unsigned shift) { return ((event.value >> shift) + 1) & 15; };
  if (event.kind == EventKind::power_entry) {
    return {{"kind", "pwre"},
            {"value", fmt::format("c{}.{}{}", state(4), state(0), event.detail != 0 ? " hw" : "")}};
  }
  const char* reason = event.detail == 1 ? "int" : event.detail == 4 ? "st" : "hw";
  return {{"kind", "pwrx"}, {"value", fmt::format("{}: c{} (c{})", reason, state(4), state(0))}};
}

Json plain_event_json(const Event& event) {
  using enum EventKind;
  const auto with_value = [](const char* kind, const std::string& value) {
    return Json{{"kind", kind}, {"value", value}};
  };
  switch (event.kind) {
    case enabled:
      return event.status ? Json() : Json{{"kind", event.resumed ? "resumed" : "enabled"}};
    case disabled:
    case async_disabled:
      return {{"kind", "disabled"}};
    case gap:
      return event.reason == GapReason::overflow ? Json{{"kind", "overflow"}} : Json();
    case trace_stop:
      return {{"kind", "stopped"}};
    case exec_mode:
      return with_value("exec_mode", fmt::format("{}-bit", 64 >> event.value));
    case interrupt_flag:
      return {{"kind", event.value != 0 ? "interrupts_enabled" : "interrupts_disabled"}};
    case paging:
      return event.detail != 0 ? Json{{"kind", "paging"}, {"cr3", hex(event.value)}, {"nr", true}}
                               : Json{{"kind", "paging"}, {"cr3", hex(event.value)}};
    case vmcs:
      return {{"kind", "vmcs"}, {"base", hex(event.value)}};
    case ptwrite:
      return with_value("ptwrite", fmt::format("{:x}", event.value));
    case frequency:
      return with_value("cbr", fmt::format("{:x}", event.value));
    case maintenance:
      return with_value("mnt", fmt::format("{:x}", event.value));
    case exec_stop:
      return {{"kind", "exstop"}};
    case mwait:
      return with_value("mwait", fmt::format("{:x} {:x}", event.value, event.detail));
    case power_entry:
    case power_exit:
      return power_event_json(event);
    case trigger: {
      Json json = with_value("trig", fmt::format("{:02x}", event.value));
      if (event.detail != 0) json["mult"] = true;
      return json;
    }
    default:
      return {{"kind", name_of(event.kind)}};
  }
}

void add_addresses(Json& json, const Event& event) {
  using enum EventKind;
  const auto add = [&](const char* name, Address address) {
    if (address != no_address) json[name] = hex(address);
  };
  if (event.kind == async_branch) {
    add("from", event.at);
    add("to", event.to);
  } else if (event.kind == disabled || event.kind == async_disabled) {
    add("at", event.at);
    add("address", event.to);
  } else if (event.kind != power_entry && event.kind != power_exit && event.kind != gap) {
    add("address", event.at);
  }
}

Json events_json(const FlowLog& log, const Json& options) {
  Json events = Json::array();
  std::map<std::uint32_t, std::uint64_t> data;
  for (const FlowLog::PlacedEvent& event : log.events) {
    if (event.kind == EventKind::event_data) data[event.detail] = event.value;
    if (event.kind == EventKind::event_data ||
        (event.kind == EventKind::interrupt_flag && !options.value("iflags_events", false)))
      continue;
    Json json = event.kind == EventKind::cpu_event ? cpu_event_json(event, std::exchange(data, {}))
                                                   : plain_event_json(event);
    if (json.is_null()) continue;
    json["after"] = event.after;
    if (options.value("event_addresses", false)) add_addresses(json, event);
    if (options.value("event_times", false)) json["time"] = event.time;
    events.push_back(json);
  }
  return events;
}

// Keeps the order of the events that move the flow, and sorts the others (exemption 4).
std::pair<Json, Json> in_comparable_order(const Json& events) {
  static const std::vector<std::string> moving = {"enabled",      "resumed",    "disabled",
                                                  "async_branch", "overflow",   "stopped",
                                                  "tsx_begin",    "tsx_commit", "tsx_abort"};
  std::pair<Json, Json> parts{Json::array(), Json::array()};
  for (const Json& event : events) {
    if (event["kind"] == "tick" || event["kind"] == "end_of_trace") continue;
    (std::ranges::contains(moving, event["kind"].get<std::string>()) ? parts.first : parts.second)
        .push_back(event);
  }
  std::sort(parts.second.begin(), parts.second.end());
  return parts;
}

void check_errors(const FlowLog& log, const Json& expected) {
  static const std::map<std::string, GapReason> reasons = {
      {"no_memory", GapReason::code_missing},
      {"bad_context", GapReason::bad_context},
      {"trace_mismatch", GapReason::mismatch},
      {"bad_status_update", GapReason::mismatch}};
  const auto line = [](std::size_t after, GapReason reason, Address at) {
    return fmt::format("{} {} {:x}", after, name_of(reason),
                       reason == GapReason::code_missing ? at : 0);
  };
  std::vector<std::string> wanted;
  for (const Json& error : expected) {
    if (error["during"] == "decode")
      wanted.push_back(line(error["after"], reasons.at(error["error"]), number(error["address"])));
  }
  std::vector<std::string> found;
  for (const FlowLog::PlacedEvent& event : log.events) {
    if (event.kind == EventKind::gap && event.reason != GapReason::overflow)
      found.push_back(line(event.after, event.reason, event.at));
  }
  EXPECT_EQ(found, wanted);
}

void check_flow(const FlowLog& log, const Json& options, const Json& expected) {
  if (options.value("counts_only", false)) {
    EXPECT_EQ(log.instructions.size(), expected["instruction_count"]);
    return;
  }
  Json instructions = Json::array();
  for (const Address address : log.instructions) instructions.push_back(hex(address));
  ASSERT_EQ(instructions, expected["instructions"]);
  EXPECT_EQ(in_comparable_order(events_json(log, options)),
            in_comparable_order(expected["events"]));
  for (const Json& event : expected["events"]) {
    if (event["kind"] == "tick") {
      EXPECT_EQ(log.times.at(number(event["after"]) - 1), event["time"]);
    }
  }
  check_errors(log, expected["errors"]);
}

void check_vector(const std::filesystem::path& path) {
  const Json vector = Json::parse(read_file(path));
  const Workspace workspace;
  const std::string bytes = read_file(path.parent_path() / vector["trace"].get<std::string>());
  CodeOptions code;
  for (const Json& part : vector["image"]) {
    const std::string image = read_file(path.parent_path() / part["file"].get<std::string>())
                                  .substr(part["offset"], part["size"]);
    if (!image.empty())
      code.raw.push_back(
          {workspace.write(std::to_string(code.raw.size()), image), number(part["address"])});
  }
  for (const Json& variant : vector["variants"]) {
    for (const Json& cpu : variant["cpus"].is_null() ? Json::array({nullptr}) : variant["cpus"]) {
      const recording::Stream stream{.bytes = Rope(text_bytes(bytes)),
                                     .pt = config_of(vector["flow_options"], cpu)};
      check_packets(stream.bytes, vector["packet_options"], variant, cpu);
      if (variant["flow"].is_null()) continue;
      const Json& options = vector["flow_options"];
      const flow::Scene scene({.streams = {stream}}, code);
      const auto resume = options.value("resync_on_error", false) ? flow::Resume::at_next_address
                                                                  : flow::Resume::at_next_psb;
      for (const bool memo : {true, false})
        check_flow(decode_flow(scene, {.memo = memo}, one_piece, resume), options, variant["flow"]);
    }
  }
}

TEST(IntelVectors, GiveTheirPacketsInstructionsEventsAndErrors) {
  SKIP_WITHOUT_CORPUS();
  int count = 0;
  for (const auto& entry : std::filesystem::directory_iterator(corpus_dir() / "pt-vectors")) {
    if (entry.path().extension() != ".json") continue;
    SCOPED_TRACE(entry.path().stem().string());
    EXPECT_NO_THROW(check_vector(entry.path()));
    ++count;
  }
  EXPECT_GE(count, 230);
}

}  // namespace
}  // namespace hwtrace::test
