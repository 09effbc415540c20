#include "hwtrace/fork_server.h"

#include "base/fail.h"

#if defined(__linux__) && defined(__x86_64__)

#include <map>

#include "capture/ptrace/repeated_runs.h"
#include "hwtrace/decoder.h"
#include "image/module.h"

namespace hwtrace {
namespace {

std::optional<CodeFile> loaded_file(const sideband::Mapping& mapping) {
  try {
    const auto module = image::open_elf(mapping.path);
    const Address offset = module->address_of(mapping.file_offset, mapping.size) - module->base();
    return CodeFile{mapping.path, mapping.start - offset};
  } catch (const Error&) {
    return std::nullopt;  // code in a file that is not ELF gives no edges
  }
}

BufferDecoder decoder_for(const std::vector<sideband::Record>& code, const TraceFormat& format) {
  OpenOptions options;
  options.trace.cpu = format.cpu;
  for (const sideband::Record& record : code) {
    if (const auto* copy = std::get_if<sideband::Code>(&record.what)) {
      options.code.memory.push_back({copy->start, copy->bytes});
    } else if (const auto file = loaded_file(std::get<sideband::Mapping>(record.what))) {
      options.code.elf.push_back(*file);
    }
  }
  return BufferDecoder(options);
}

// Runs that load or generate different code need different decoders.
struct WarmDecoder {
  explicit WarmDecoder(const capture::RepeatedRuns& runs)
      : code(runs.code()), decoder(decoder_for(code, runs.format())) {}

  std::vector<sideband::Record> code;
  BufferDecoder decoder;
};
constexpr std::size_t most_decoders = 8;

}  // namespace

struct ForkServer::State {
  capture::RepeatedRuns runs;
  std::map<std::uint64_t, WarmDecoder> decoders;  // by the hash of their code
};

ForkServer::ForkServer(RecordOptions options, std::function<void(const std::string&)> on_message,
                       const std::vector<SourceType>& sources) {
  options.timing = Timing::none;
  state_.reset(new State{{std::move(options), sources, std::move(on_message)}});
}

std::int32_t ForkServer::start_run() { return state_->runs.start(); }

int ForkServer::finish_run(std::span<std::uint8_t> map) {
  auto& [runs, decoders] = *state_;
  const int status = runs.finish();
  if (decoders.size() == most_decoders && !decoders.contains(runs.code_hash())) {
    decoders.erase(std::prev(decoders.end()));  // never that of the plain command, whose hash is 0
  }
  BufferDecoder& decoder = decoders.try_emplace(runs.code_hash(), runs).first->second.decoder;
  for (const Bytes trace : runs.traces()) decoder.fill_afl_map(trace, map);
  return status;
}

#else

namespace hwtrace {

struct ForkServer::State {};

ForkServer::ForkServer(RecordOptions, std::function<void(const std::string&)>,
                       const std::vector<SourceType>&) {
  fail("a fork server needs Linux on x86-64");
}

std::int32_t ForkServer::start_run() { return -1; }
int ForkServer::finish_run(std::span<std::uint8_t>) { return -1; }

#endif

ForkServer::~ForkServer() = default;

}  // namespace hwtrace
