#include <gmock/gmock.h>

#include <array>
#include <thread>

#include "base/bytes.h"
#include "hwtrace/decoder.h"
#include "hwtrace/hwtrace.h"
#include "pt/unit.h"
#include "support/workspace.h"

namespace hwtrace::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::UnorderedElementsAre;
using Edge = std::tuple<Address, Address, std::uint64_t>;

constexpr Address loop_start = 0x401000;
constexpr const char* loop_source = R"(
        .globl _start
        .type _start, @function
        .type leaf, @function
_start: mov $300, %ecx          # 401000
.Lagain:  call leaf               # 401005
        dec %ecx                # 40100a
        jnz .Lagain               # 40100c
        mov $60, %eax           # 40100e
        xor %edi, %edi          # 401013
        syscall                 # 401015
leaf:   ret                     # 401017
)";

std::string trace_of_loop(unsigned rounds) {
  std::string trace;
  pt::Unit unit({}, [&](Bytes bytes) { trace += as_text(bytes); });
  unit.enable(loop_start);
  for (unsigned round = 1; round <= rounds; ++round) {
    unit.call(0x40100a);
    unit.ret(0x40100a);
    unit.outcome(round != rounds);
  }
  unit.disable();
  unit.flush();
  return trace;
}

auto edges_of_loop(std::uint64_t rounds) {
  return UnorderedElementsAre(Edge{0x401005, 0x401017, rounds}, Edge{0x401017, 0x40100a, rounds},
                              Edge{0x40100c, 0x401005, rounds - 1}, Edge{0x40100c, 0x40100e, 1});
}

template <typename Range>
std::vector<Edge> tuples_of(const Range& edges) {
  std::vector<Edge> tuples;
  tuples.reserve(edges.size());
  for (const auto& edge : edges) tuples.emplace_back(edge.from, edge.to, edge.count);
  return tuples;
}

class Library : public testing::Test {
 protected:
  Library() {
    workspace.write("loop.s", loop_source);
    code = workspace.output_of(
        "as loop.s -o loop.o && ld loop.o -o loop && objcopy -O binary -j .text loop code && cat "
        "code");
  }

  OpenOptions code_in_memory() const {
    return {.code = {.memory = {{loop_start, text_bytes(code)}}}};
  }
  std::string record() const {
    workspace.output_of("hwtrace record -- ./loop");
    return workspace.path("hwtrace.data");
  }

  Workspace workspace;
  std::string code;
};

TEST_F(Library, AWarmDecoderCountsEachBufferAlone) {
  BufferDecoder decoder(code_in_memory());
  for (const unsigned rounds : {1000, 7, 1000, 50'000}) {
    EXPECT_THAT(tuples_of(decoder.count_edges(text_bytes(trace_of_loop(rounds)))),
                edges_of_loop(rounds));
    EXPECT_EQ(decoder.gap_count(), 0);
  }
}

TEST_F(Library, AnAflMapHasAByteForEachEdge) {
  BufferDecoder decoder(code_in_memory());
  std::vector<std::uint8_t> map(1 << 16);
  decoder.fill_afl_map(text_bytes(trace_of_loop(256)), map);
  std::erase(map, 0);
  EXPECT_THAT(map, UnorderedElementsAre(255, 255, 255, 1));
}

TEST_F(Library, TheAflMapIsThatOfTheCoverageCommand) {
  workspace.write("trace.pt", trace_of_loop(20));
  std::vector<std::uint8_t> map(1 << 16);
  BufferDecoder({.code = {.elf = {{workspace.path("loop")}}}})
      .fill_afl_map(text_bytes(trace_of_loop(20)), map);
  EXPECT_TRUE(workspace.output_of("hwtrace coverage --format afl --elf loop trace.pt") ==
              as_text(map));
}

TEST_F(Library, CountsTheEdgesOfARecording) {
  EXPECT_THAT(tuples_of(count_edges(Trace::open(record()))), edges_of_loop(300));
}

TEST_F(Library, CTakesCodeFromACallbackAndReportsMissingCode) {
  hwtrace_options* options = hwtrace_options_new();
  hwtrace_decoder* without_code = hwtrace_decoder_new(options, nullptr);
  const auto read = [](void* user, std::uint64_t address, std::uint8_t* to,
                       std::size_t) -> std::size_t {
    const auto& bytes = *static_cast<const std::string*>(user);
    return address == loop_start ? std::ranges::copy(bytes, to).out - to : 0;
  };
  ASSERT_EQ(hwtrace_options_set_code_reader(options, read, &code, nullptr), HWTRACE_OK);
  hwtrace_decoder* decoder = hwtrace_decoder_new(options, nullptr);
  hwtrace_options_free(options);

  const std::string trace = trace_of_loop(9);
  const hwtrace_edge* edges = nullptr;
  std::size_t count = 0;
  ASSERT_EQ(
      hwtrace_decoder_count_edges(decoder, trace.data(), trace.size(), &edges, &count, nullptr),
      HWTRACE_OK);
  EXPECT_THAT(tuples_of(std::span(edges, count)), edges_of_loop(9));

  ASSERT_EQ(hwtrace_decoder_count_edges(without_code, trace.data(), trace.size(), &edges, &count,
                                        nullptr),
            HWTRACE_OK);
  hwtrace_event gap{};
  EXPECT_EQ(hwtrace_decoder_gaps(without_code, &gap), 1);
  EXPECT_STREQ(gap.reason, "code_missing");
  EXPECT_EQ(gap.at, loop_start);
  hwtrace_decoder_free(without_code);
  hwtrace_decoder_free(decoder);
}

TEST_F(Library, CVisitsBlocksAndCallsAndStopsOnRequest) {
  const std::string bytes = read_file(record());
  hwtrace_trace* trace = hwtrace_trace_open_buffer(bytes.data(), bytes.size(), nullptr, nullptr);
  ASSERT_NE(trace, nullptr);
  std::vector<std::string> names;
  const hwtrace_visitor visitor{
      .user = &names, .on_block = [](void* user, const hwtrace_block* block) -> int {
        std::array<char, 5> name{};
        auto& seen = *static_cast<std::vector<std::string>*>(user);
        const std::size_t length = hwtrace_block_symbol(block, name.data(), name.size());
        seen.push_back(std::string(name.data()) + " " + std::to_string(length));
        return seen.size() == 3;
      }};
  EXPECT_EQ(hwtrace_trace_visit(trace, &visitor, nullptr), HWTRACE_STOPPED);
  EXPECT_THAT(names, ElementsAre("_sta 6", "leaf 4", "_sta 6"));

  int leaves = 0;
  const auto on_call = [](void* user, const hwtrace_call* call) {
    *static_cast<int*>(user) += call->symbol == std::string_view("leaf") && call->depth == 1;
    return 0;
  };
  EXPECT_EQ(hwtrace_trace_visit_calls(trace, on_call, &leaves, nullptr), HWTRACE_OK);
  EXPECT_EQ(leaves, 300);
  hwtrace_trace_close(trace);
}

TEST_F(Library, CReportsFailuresAsValues) {
  hwtrace_error error{};
  EXPECT_EQ(hwtrace_trace_open(workspace.path("absent").c_str(), nullptr, &error), nullptr);
  EXPECT_EQ(error.status, HWTRACE_FAILED);
  EXPECT_THAT(error.message, HasSubstr("absent"));
  EXPECT_EQ(hwtrace_trace_visit(nullptr, nullptr, &error), HWTRACE_MISUSED);
}

TEST_F(Library, ThreadsShareATraceAndNothingElse) {
  const Trace trace = Trace::open(record());
  std::vector<std::jthread> threads;
  for (unsigned rounds = 5000; rounds < 5004; ++rounds) {
    threads.emplace_back([&trace, rounds] {
      EXPECT_THAT(tuples_of(BufferDecoder(trace).count_edges(text_bytes(trace_of_loop(rounds)))),
                  edges_of_loop(rounds));
    });
  }
}

TEST_F(Library, TheExamplesRun) {
  const std::string folder = shell_quoted((build_dir() / "tests/library").string());
  workspace.write("trace.pt", trace_of_loop(3));
  EXPECT_EQ(workspace.output_of(folder + "/example_edges trace.pt loop | sort"),
            "401005 401017 3\n40100c 401005 2\n40100c 40100e 1\n401017 40100a 3\n");
  EXPECT_EQ(workspace.output_of(folder + "/example_blocks " + record()),
            "904\t_start\n300\tleaf\n");
}

}  // namespace
}  // namespace hwtrace::test
