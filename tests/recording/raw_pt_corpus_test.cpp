#include <fmt/core.h>
#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "support/pt_corpus.h"

namespace hwtrace::test {
namespace {

class RawHardwareTrace : public PtCorpusTest {};

TEST_P(RawHardwareTrace, GivesTheExpectedInstructionsWithAndWithoutTheMemo) {
  const auto expected = nlohmann::json::parse(read_file(file("expected.json")));
  for (const char* options : {"--threads 1", "--threads 3", "--no-memo"}) {
    const std::string digest =
        Workspace().output_of(fmt::format("hwtrace flow {} --elf {} --fields ip {} | sha256sum",
                                          shell_quoted(file("trace.pt").string()),
                                          shell_quoted(file("image.core").string()), options));
    EXPECT_EQ(digest.substr(0, 64), expected["instruction_list_sha256"].get<std::string>())
        << options;
  }
}

TEST_P(RawHardwareTrace, ListsThePacketsThatLibiptCounts) {
  const std::string command = "hwtrace packets " + shell_quoted(file("trace.pt").string());
  const Workspace workspace;
  std::map<std::string, int> counts;
  for (const std::string& kind : lines_of(workspace.output_of(command + " --fields kind")))
    ++counts[kind];
  EXPECT_EQ(nlohmann::json(counts),
            nlohmann::json::parse(read_file(file("expected.json")))["packets"]);
  EXPECT_EQ(workspace.output_of(command + " --threads 3 | sha256sum"),
            workspace.output_of("for k in 1 2 3; do " + command +
                                " --threads 1 --shard $k/3; done | sha256sum"));
}

INSTANTIATE_TEST_SUITE_P(Corpus, RawHardwareTrace, pt_corpus_names());

}  // namespace
}  // namespace hwtrace::test
