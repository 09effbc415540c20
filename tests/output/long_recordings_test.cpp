#include <fmt/core.h>
#include <gtest/gtest.h>

#include "support/workspace.h"

namespace hwtrace::test {
namespace {

// Much code that runs once, and then a loop that makes some 40 MB of trace.
std::string large_program() {
  std::string text =
      ".globl _start\n_start: call much\ncall loop\nmov $60, %eax\nxor %edi, "
      "%edi\nsyscall\nmuch:\n";
  for (int block = 0; block < 220'000; ++block) text += "jz 1f\n1:\n";
  return text + "ret\nloop: mov $240000000, %ecx\n1: dec %ecx\njnz 1b\nret\n";
}

TEST(FullLongRecordings, OfManyProcessesAreExactAndReadInBoundedMemory) {
  const Workspace workspace;
  workspace.write("large.s", large_program());
  workspace.output_of(R"(gcc -nostdlib -static large.s -o large
    hwtrace record -- sh -c 'i=0; while [ $((i += 1)) -le 9 ]; do ./large; done')");
  const auto answer = [&](std::string_view command, std::string_view filter) {
    return workspace.output_of(fmt::format("hwtrace {} --threads 1 | {}", command, filter));
  };
  EXPECT_EQ(answer("coverage --module large --fields count", "sort -n | uniq -c | xargs"),
            "220005 9 1 2159999991\n");
  EXPECT_EQ(answer("profile --format folded", "grep -E '^_start;(much|loop) '"),
            "_start;loop 4320000018\n_start;much 1980009\n");
  EXPECT_EQ(answer("history", "grep -c 'ends after .* _start+.*: syscall'"), "9\n");

  EXPECT_EQ(answer("calls --fields symbol,instructions", "grep -c '^much.220001$'"), "9\n");

  // Each process takes over 100 MB until it is forgotten, 14 MB of it for stacks.
  const auto peak_megabytes = [&](std::string_view command) {
    return std::stol(workspace.output_of(fmt::format(R"(
      hwtrace {} --threads 1 >/dev/null &
      while size=$(grep RssAnon /proc/$!/status); do echo $size; sleep 0.01; done 2>/dev/null |
        cut -d' ' -f2 | sort -n | tail -1)",
                                                     command))) >>
           10;
  };
  EXPECT_LT(peak_megabytes("coverage"), 512);
  const long of_all = peak_megabytes("calls");
  EXPECT_LT(of_all, 512);
  EXPECT_LT(of_all, peak_megabytes("calls --shard 1/2") + 30);
}

}  // namespace
}  // namespace hwtrace::test
