#include "api/c_guard.h"
#include "hwtrace/hwtrace_record.h"
#include "hwtrace/region.h"

struct hwtrace_session {
  hwtrace::Session session;
};

struct hwtrace_region {
  hwtrace::Region region;
};

namespace hwtrace::c_api {
namespace {

std::vector<std::string> words_of(const char* const* list) {
  std::vector<std::string> words;
  for (; list != nullptr && *list != nullptr; ++list) words.emplace_back(*list);
  return words;
}

template <typename T, typename Value>
std::optional<T> unless_zero(Value value) {
  return value != 0 ? std::optional<T>(value) : std::nullopt;
}

RecordOptions record_options_of(const hwtrace_record_options& from) {
  if (from.size != sizeof from)
    throw UsageError("set the options' size to sizeof(hwtrace_record_options)");
  return {.source = from.source != nullptr ? from.source : "auto",
          .output = from.output != nullptr ? from.output : "",
          .command = words_of(from.command),
          .pid = unless_zero<std::int32_t>(from.pid),
          .cpus = from.cpus != nullptr ? parse_cpu_list(from.cpus) : std::vector<std::int32_t>{},
          .vm = unless_zero<std::int32_t>(from.vm),
          .domain = unless_zero<std::uint32_t>(from.domain),
          .user = from.user != 0,
          .kernel = from.kernel != 0,
          .comm = from.comm != nullptr ? from.comm : "",
          .cr3 = unless_zero<std::uint64_t>(from.cr3),
          .timing = from.timing == HWTRACE_TIMING_NONE     ? Timing::none
                    : from.timing == HWTRACE_TIMING_CYCLES ? Timing::cycles
                                                           : Timing::coarse,
          .return_compression = from.no_return_compression == 0,
          .branches = from.no_branches == 0,
          .filters = words_of(from.filters),
          .stop_in = words_of(from.stop_in),
          .start_at = words_of(from.start_at),
          .stop_at = words_of(from.stop_at),
          .snapshot_at = words_of(from.snapshot_at),
          .ring_size = from.ring_size,
          .buffer_size = from.buffer_size,
          .slower_than = from.slower_than,
          .duration = from.duration};
}

struct SidebandInC {
  hwtrace_sideband& out;

  void operator()(const sideband::Fork& /*fork*/) { out.kind = HWTRACE_SIDEBAND_FORK; }
  void operator()(const sideband::Exit& /*exit*/) { out.kind = HWTRACE_SIDEBAND_EXIT; }
  void operator()(const sideband::Lost& /*lost*/) { out.kind = HWTRACE_SIDEBAND_LOST; }
  void operator()(const sideband::Switch& change) {
    out.kind = change.out ? HWTRACE_SIDEBAND_SWITCH_OUT : HWTRACE_SIDEBAND_SWITCH_IN;
  }
  void operator()(const sideband::Name& name) {
    out.kind = name.exec ? HWTRACE_SIDEBAND_EXEC : HWTRACE_SIDEBAND_NAME;
    out.text = name.comm.c_str();
  }
  void operator()(const sideband::Mapping& mapping) {
    set_range(HWTRACE_SIDEBAND_MAPPING, mapping.start, mapping.size, mapping.path);
    out.file_offset = mapping.file_offset;
  }
  void operator()(const sideband::Code& code) {
    set_range(HWTRACE_SIDEBAND_CODE, code.start, code.bytes.size(), code.name);
    out.code = code.bytes.data();
  }
  void operator()(const auto& /*other*/) {}

  void set_range(hwtrace_sideband_kind kind, Address start, std::uint64_t size,
                 const std::string& text) {
    out.kind = kind;
    out.start = start;
    out.size = size;
    out.text = text.c_str();
  }
};

}  // namespace
}  // namespace hwtrace::c_api

using namespace hwtrace;
using namespace hwtrace::c_api;

hwtrace_session* hwtrace_session_start(const hwtrace_record_options* options,
                                       hwtrace_error* error) {
  return guarded_new(
      error, [&] { return hwtrace_session{Session(record_options_of(required(options)))}; });
}

int hwtrace_session_wait(hwtrace_session* session, unsigned milliseconds) {
  return session == nullptr || session->session.wait_for(std::chrono::milliseconds(milliseconds));
}

void hwtrace_session_request_snapshot(hwtrace_session* session) {
  if (session != nullptr) session->session.request_snapshot();
}

hwtrace_status hwtrace_session_get_state(const hwtrace_session* session,
                                         hwtrace_session_state* state, hwtrace_error* error) {
  return guarded(error, [&] {
    const SessionStatus now = required(session).session.status();
    required(state) = {now.tracing,      now.exit_status.value_or(-1),
                       now.file_size,    now.trace_size,
                       now.buffer_count, now.snapshots,
                       now.losses};
  });
}

hwtrace_status hwtrace_session_buffers(const hwtrace_session* session,
                                       hwtrace_buffer_callback callback, void* context,
                                       hwtrace_error* error) {
  return guarded(error, [&] {
    for (const BufferView& view : required(session).session.buffers()) {
      const hwtrace_buffer buffer{view.owner.pid,   view.owner.tid,   view.owner.cpu,
                                  view.ring.data(), view.ring.size(), view.position};
      stop_if(required(callback)(&buffer, context));
    }
  });
}

hwtrace_status hwtrace_session_take_records(hwtrace_session* session,
                                            hwtrace_sideband_callback callback, void* context,
                                            hwtrace_error* error) {
  return guarded(error, [&] {
    for (const sideband::Record& record : required(session).session.take_records()) {
      hwtrace_sideband out{.pid = record.task.pid,
                           .tid = record.task.tid,
                           .cpu = record.cpu,
                           .time = record.time,
                           .text = ""};
      std::visit(SidebandInC{out}, record.what);
      stop_if(required(callback)(&out, context));
    }
  });
}

hwtrace_status hwtrace_session_finish(hwtrace_session* session, hwtrace_error* error) {
  return guarded(error, [&] { required(session).session.finish(); });
}

void hwtrace_session_free(hwtrace_session* session) { delete session; }

hwtrace_region* hwtrace_region_begin(const hwtrace_record_options* options, hwtrace_error* error) {
  return guarded_new(error,
                     [&] { return hwtrace_region{Region(record_options_of(required(options)))}; });
}

void hwtrace_region_request_snapshot(hwtrace_region* region) {
  if (region != nullptr) region->region.request_snapshot();
}

hwtrace_status hwtrace_region_end(hwtrace_region* region, hwtrace_error* error) {
  const std::unique_ptr<hwtrace_region> owned(region);
  return guarded(error, [&] { required(region).region.finish(); });
}
