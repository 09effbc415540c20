// What earlier releases recorded must keep its meaning; see tests/recordings.

#include <fmt/core.h>
#include <gtest/gtest.h>

#include "support/workspace.h"

namespace hwtrace::test {
namespace {

TEST(KeptRecordings, DecodeAsTheyDid) {
  const Workspace workspace;
  std::size_t count = 0;
  for (const auto& entry : std::filesystem::directory_iterator(source_dir() / "tests/recordings")) {
    if (entry.path().extension() != ".data") continue;
    EXPECT_EQ(workspace.output_of(fmt::format(
                  "hwtrace flow --strict --fields machine,vcpu,cpu,pid,tid,time,ip,symbol {}",
                  shell_quoted(entry.path().string()))),
              read_file(std::filesystem::path(entry.path()).replace_extension(".txt")))
        << entry.path();
    ++count;
  }
  EXPECT_GE(count, 6);
}

}  // namespace
}  // namespace hwtrace::test
