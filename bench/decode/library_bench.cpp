// Times the library beside libipt's block decoder, on one thread, on the largest stream of a trace.
// Usage: library_bench [--reencode] TRACE [ELF...]
// Prints a line for each job: name, bytes of trace, our seconds, libipt's seconds.

#include <algorithm>
#include <chrono>

#include "api/trace_state.h"
#include "base/fail.h"
#include "base/mapped_file.h"
#include "hwtrace/hwtrace.h"
#include "libipt_peer.h"
#include "reencoder.h"

namespace hwtrace::bench {
namespace {

// The median of as many runs as fit in a fraction of a second; one at least.
template <typename Job>
double seconds_of(Job job) {
  using Clock = std::chrono::steady_clock;
  std::vector<double> times;
  for (const auto begin = Clock::now();
       times.empty() || Clock::now() - begin < std::chrono::milliseconds(200);) {
    const auto start = Clock::now();
    job();
    times.push_back(std::chrono::duration<double>(Clock::now() - start).count());
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

struct InstructionCounter final : FlowVisitor {
  void on_block(const ExecutedBlock& block) override { count += block.instruction_sizes.size(); }

  std::uint64_t count = 0;
};

using Options = std::unique_ptr<hwtrace_options, decltype(&hwtrace_options_free)>;
using CDecoder = std::unique_ptr<hwtrace_decoder, decltype(&hwtrace_decoder_free)>;

void count_edges_in_c(const CDecoder& decoder, Bytes trace) {
  const hwtrace_edge* edges = nullptr;
  std::size_t count = 0;
  hwtrace_error error;
  if (hwtrace_decoder_count_edges(decoder.get(), trace.data(), trace.size(), &edges, &count,
                                  &error) != HWTRACE_OK) {
    fail("{}", error.message);
  }
}

void compare(Bytes trace, const CodeFileForLibipt& code) {
  const auto code_file = MappedFile::open(code.path());
  OpenOptions cpp_options;
  const Options c_options(hwtrace_options_new(), hwtrace_options_free);
  for (const auto& [offset, size, address] : code.sections()) {
    const Bytes bytes = code_file->bytes().subspan(offset, size);
    cpp_options.code.memory.push_back({address, bytes});
    hwtrace_options_add_code(c_options.get(), address, bytes.data(), size, nullptr);
  }
  const auto new_decoder = [&] {
    return CDecoder(hwtrace_decoder_new(c_options.get(), nullptr), hwtrace_decoder_free);
  };

  LibiptPeer peer(code);
  BufferDecoder visitor(cpp_options);
  InstructionCounter counter;
  visitor.visit(trace, counter);
  // At an overflow libipt may run on to the next branch; otherwise the two are equal.
  std::uint64_t peer_count = 0;
  const double peer_cold = seconds_of([&] { peer_count = LibiptPeer(code).decode(trace); });
  if (counter.count == 0 ||
      std::max(peer_count, counter.count) - std::min(peer_count, counter.count) > 100) {
    fail("libipt decodes {} instructions, and hwtrace {}", peer_count, counter.count);
  }

  // Over a long trace, the filling of libipt's caches is too little to measure.
  if (peer_cold < 5) peer.decode(trace);
  const double peer_warm = peer_cold < 5 ? seconds_of([&] { peer.decode(trace); }) : peer_cold;
  const auto print = [&](const char* job, double ours, double theirs) {
    fmt::print("{}\t{}\t{}\t{}\n", job, trace.size(), ours, theirs);
  };
  const CDecoder warm = new_decoder();
  count_edges_in_c(warm, trace);
  print("C edges, warm", seconds_of([&] { count_edges_in_c(warm, trace); }), peer_warm);
  print("C edges, cold", seconds_of([&] { count_edges_in_c(new_decoder(), trace); }), peer_cold);
  print("C++ blocks, warm", seconds_of([&] { visitor.visit(trace, counter); }), peer_warm);
}

void run(std::span<char*> arguments) {
  const bool reencode = !arguments.empty() && arguments[0] == std::string_view("--reencode");
  arguments = arguments.subspan(reencode ? 1 : 0);
  if (arguments.empty()) fail("usage: library_bench [--reencode] TRACE [ELF...]");
  OpenOptions options;
  for (const char* path : arguments.subspan(1)) options.code.elf.push_back({path});
  const Trace opened = Trace::open(arguments[0], options);

  const auto& streams = scene_of(opened).recording().streams;
  const auto largest =
      std::ranges::max_element(streams, {}, [](const auto& stream) { return stream.bytes.size(); });
  const CodeFileForLibipt code(scene_of(opened), largest - streams.begin());
  std::vector<std::uint8_t> trace(largest->bytes.size());
  largest->bytes.copy(0, trace);
  if (reencode) {
    Reencoder reencoder;
    BufferDecoder(opened).visit(trace, reencoder);
    trace = reencoder.finish();
  }
  compare(trace, code);
}

}  // namespace
}  // namespace hwtrace::bench

int main(int argc, char** argv) try {
  hwtrace::bench::run({argv + 1, argv + argc});
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "library_bench: %s\n", error.what());
  return 1;
}
