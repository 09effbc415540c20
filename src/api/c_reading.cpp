#include <cstdlib>
#include <new>

#include "api/c_guard.h"
#include "hwtrace/answers.h"
#include "hwtrace/decoder.h"
#include "hwtrace/hwtrace.h"

struct hwtrace_options {
  hwtrace::OpenOptions open;
  hwtrace::DecodeOptions decode;
};

struct hwtrace_trace {
  hwtrace::Trace trace;
  hwtrace::DecodeOptions decode;
};

struct hwtrace_decoder {
  hwtrace::BufferDecoder decoder;
};

namespace hwtrace::c_api {
namespace {

static_assert(HWTRACE_NO_ADDRESS == no_address);
static_assert(HWTRACE_RETURN == static_cast<int>(BranchKind::ret) &&
              HWTRACE_VM_ENTRY == static_cast<int>(BranchKind::vm_entry));
static_assert(sizeof(hwtrace_edge) == sizeof(EdgeCount) &&
              offsetof(hwtrace_edge, count) == offsetof(EdgeCount, count));

hwtrace_event c_event(const Event& event) {
  // The names are string literals, so they end in a NUL.
  return {name_of(event.kind).data(),
          name_of(event.reason).data(),
          event.at,
          event.to,
          event.value,
          event.time,
          event.offset,
          event.detail};
}

class CallbackVisitor final : public FlowVisitor {
 public:
  explicit CallbackVisitor(const hwtrace_visitor* callbacks) : callbacks_(required(callbacks)) {}

  void on_thread(const ThreadIdentity& thread) override {
    if (callbacks_.on_thread == nullptr) return;
    const std::string comm(thread.comm);
    const hwtrace_thread given{thread.machine, thread.vcpu, thread.cpu,
                               thread.pid,     thread.tid,  comm.c_str()};
    stop_if(callbacks_.on_thread(callbacks_.user, &given));
  }

  void on_block(const ExecutedBlock& block) override {
    if (callbacks_.on_block == nullptr) return;
    const hwtrace_block given{block.start,
                              block.last,
                              block.end,
                              block.target,
                              block.time,
                              block.instruction_sizes.data(),
                              static_cast<std::uint32_t>(block.instruction_sizes.size()),
                              static_cast<hwtrace_branch>(block.kind),
                              block.taken,
                              block.place};
    stop_if(callbacks_.on_block(callbacks_.user, &given));
  }

  void on_event(const Event& event) override {
    if (callbacks_.on_event == nullptr) return;
    const hwtrace_event given = c_event(event);
    stop_if(callbacks_.on_event(callbacks_.user, &given));
  }

 private:
  hwtrace_visitor callbacks_;
};

Bytes bytes_at(const void* data, std::size_t size) {
  return size == 0 ? Bytes() : Bytes(&required(static_cast<const std::uint8_t*>(data)), size);
}

template <typename Getter>
std::size_t copy_name(const hwtrace_block* block, Getter getter, char* to, std::size_t size) {
  std::string_view name;
  guarded(nullptr, [&] {
    name = (ExecutedBlock{.start = required(block).start, .place = block->place}.*getter)();
  });
  return copy_text(name, to, size);
}

hwtrace_options given_or_default(const hwtrace_options* options) {
  return options != nullptr ? *options : hwtrace_options{};
}

}  // namespace
}  // namespace hwtrace::c_api

using namespace hwtrace;
using namespace hwtrace::c_api;

size_t hwtrace_block_symbol(const hwtrace_block* block, char* name, size_t size) {
  return copy_name(block, &ExecutedBlock::symbol, name, size);
}

size_t hwtrace_block_module(const hwtrace_block* block, char* path, size_t size) {
  return copy_name(block, &ExecutedBlock::module, path, size);
}

hwtrace_options* hwtrace_options_new() { return new (std::nothrow) hwtrace_options; }
void hwtrace_options_free(hwtrace_options* options) { delete options; }

hwtrace_status hwtrace_options_add_elf(hwtrace_options* options, const char* path, uint64_t base,
                                       hwtrace_error* error) {
  return guarded(error, [&] {
    required(options).open.code.elf.push_back(
        {&required(path), base == no_address ? std::nullopt : std::optional(base)});
  });
}

hwtrace_status hwtrace_options_add_code(hwtrace_options* options, uint64_t address,
                                        const void* code, size_t size, hwtrace_error* error) {
  return guarded(error, [&] {
    required(options).open.code.memory.push_back({address, bytes_at(code, size)});
  });
}

hwtrace_status hwtrace_options_set_code_reader(hwtrace_options* options, hwtrace_code_reader reader,
                                               void* user, hwtrace_error* error) {
  return guarded(error, [&] {
    required(options).open.code.reader = [read = &required(reader), user](
                                             Address address, std::span<std::uint8_t> to) {
      return read(user, address, to.data(), to.size());
    };
  });
}

hwtrace_status hwtrace_options_set_sysroot(hwtrace_options* options, const char* folder,
                                           hwtrace_error* error) {
  return guarded(error, [&] { required(options).open.code.sysroot = &required(folder); });
}

hwtrace_status hwtrace_options_add_filter(hwtrace_options* options, uint64_t first, uint64_t last,
                                          hwtrace_error* error) {
  return guarded(error, [&] { required(options).open.trace.filters.push_back({first, last}); });
}

hwtrace_status hwtrace_options_select_pid(hwtrace_options* options, int32_t pid,
                                          hwtrace_error* error) {
  return guarded(error, [&] { required(options).decode.selection.pids.push_back(pid); });
}

hwtrace_status hwtrace_options_select_tid(hwtrace_options* options, int32_t tid,
                                          hwtrace_error* error) {
  return guarded(error, [&] { required(options).decode.selection.tids.push_back(tid); });
}

void hwtrace_options_select_time(hwtrace_options* options, uint64_t from, uint64_t to) {
  options->decode.selection.from = from;
  options->decode.selection.to = to;
}

void hwtrace_options_set_cpu(hwtrace_options* options, unsigned family, unsigned model,
                             unsigned stepping) {
  options->open.trace.cpu = {family, model, stepping};
}

void hwtrace_options_set_threads(hwtrace_options* options, unsigned threads) {
  options->decode.threads = threads;
}

hwtrace_trace* hwtrace_trace_open(const char* path, const hwtrace_options* options,
                                  hwtrace_error* error) {
  return guarded_new(error, [&] {
    const hwtrace_options chosen = given_or_default(options);
    return hwtrace_trace{Trace::open(&required(path), chosen.open), chosen.decode};
  });
}

hwtrace_trace* hwtrace_trace_open_buffer(const void* bytes, size_t size,
                                         const hwtrace_options* options, hwtrace_error* error) {
  return guarded_new(error, [&] {
    const hwtrace_options chosen = given_or_default(options);
    return hwtrace_trace{Trace::open(bytes_at(bytes, size), chosen.open), chosen.decode};
  });
}

void hwtrace_trace_close(hwtrace_trace* trace) { delete trace; }

hwtrace_status hwtrace_trace_visit(const hwtrace_trace* trace, const hwtrace_visitor* visitor,
                                   hwtrace_error* error) {
  return guarded(error, [&] {
    const auto& [opened, options] = required(trace);
    CallbackVisitor callbacks(visitor);
    visit_flow(opened, options, callbacks);
  });
}

hwtrace_status hwtrace_trace_visit_calls(const hwtrace_trace* trace,
                                         int (*on_call)(void*, const hwtrace_call*), void* user,
                                         hwtrace_error* error) {
  return guarded(error, [&] {
    const auto& [opened, options] = required(trace);
    auto& visit = required(on_call);
    std::string symbol;
    std::string module;
    for_each_call(opened, {options}, {}, [&](const CallRecord& call) {
      const hwtrace_call given{call.machine,
                               call.vcpu,
                               call.pid,
                               call.tid,
                               call.stack,
                               call.depth,
                               symbol.assign(call.symbol).c_str(),
                               module.assign(call.module).c_str(),
                               call.start,
                               call.duration,
                               call.instructions,
                               call.is_tail_call,
                               call.is_uncertain,
                               call.is_whole};
      stop_if(visit(user, &given));
    });
  });
}

hwtrace_status hwtrace_trace_count_edges(const hwtrace_trace* trace, hwtrace_edge** edges,
                                         size_t* count, hwtrace_error* error) {
  return guarded(error, [&] {
    const auto& [opened, options] = required(trace);
    const std::vector<EdgeCount> counted = count_edges(opened, options);
    required(count) = counted.size();
    required(edges) = static_cast<hwtrace_edge*>(std::calloc(counted.size() + 1, sizeof **edges));
    if (*edges == nullptr) throw std::bad_alloc();
    std::ranges::transform(counted, *edges, [](const EdgeCount& edge) {
      return hwtrace_edge{edge.from, edge.to, edge.count};
    });
  });
}

hwtrace_decoder* hwtrace_decoder_new(const hwtrace_options* options, hwtrace_error* error) {
  return guarded_new(
      error, [&] { return hwtrace_decoder{BufferDecoder(given_or_default(options).open)}; });
}

hwtrace_decoder* hwtrace_decoder_new_like(const hwtrace_trace* trace, hwtrace_error* error) {
  return guarded_new(error, [&] { return hwtrace_decoder{BufferDecoder(required(trace).trace)}; });
}

void hwtrace_decoder_free(hwtrace_decoder* decoder) { delete decoder; }

hwtrace_status hwtrace_decoder_visit(hwtrace_decoder* decoder, const void* trace, size_t size,
                                     const hwtrace_visitor* visitor, hwtrace_error* error) {
  return guarded(error, [&] {
    CallbackVisitor callbacks(visitor);
    required(decoder).decoder.visit(bytes_at(trace, size), callbacks);
  });
}

hwtrace_status hwtrace_decoder_count_edges(hwtrace_decoder* decoder, const void* trace, size_t size,
                                           const hwtrace_edge** edges, size_t* count,
                                           hwtrace_error* error) {
  return guarded(error, [&] {
    const auto counted = required(decoder).decoder.count_edges(bytes_at(trace, size));
    required(edges) = reinterpret_cast<const hwtrace_edge*>(counted.data());
    required(count) = counted.size();
  });
}

hwtrace_status hwtrace_decoder_fill_afl_map(hwtrace_decoder* decoder, const void* trace,
                                            size_t size, uint8_t* map, size_t map_size,
                                            hwtrace_error* error) {
  return guarded(error, [&] {
    required(decoder).decoder.fill_afl_map(bytes_at(trace, size), {&required(map), map_size});
  });
}

uint64_t hwtrace_decoder_gaps(const hwtrace_decoder* decoder, hwtrace_event* first) {
  const std::uint64_t count = decoder->decoder.gap_count();
  if (count != 0 && first != nullptr) *first = c_event(decoder->decoder.first_gap());
  return count;
}
