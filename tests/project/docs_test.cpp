// Runs the ```sh blocks of each page, in order, in one folder. One that begins with "# needs ..."
// runs only in the full tests, and one that begins with "# needs hardware" never. Those that build
// and install hwtrace run in tests/package/clean_root_test.cpp.

#include "support/docs.h"

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <algorithm>

#include "support/answers.h"
#include "support/guest.h"

namespace hwtrace::test {
namespace {

std::vector<std::string> runnable_blocks(const std::string& page, bool full) {
  std::vector<std::string> blocks = shell_blocks(page);
  std::erase_if(blocks, [&](const std::string& block) {
    return page == "docs/installing.md" || block.starts_with("./dev ") ||
           block.starts_with(full ? "# needs hardware" : "# needs ");
  });
  return blocks;
}

// For the full tests, those that have more to run there.
std::vector<std::string> pages_with_commands(bool full) {
  std::vector<std::string> pages = {"README.md"};
  for (const auto& entry : std::filesystem::directory_iterator(source_dir() / "docs")) {
    if (entry.path().extension() == ".md")
      pages.push_back("docs/" + entry.path().filename().string());
  }
  std::erase_if(pages, [&](const std::string& page) {
    return runnable_blocks(page, full).size() == (full ? runnable_blocks(page, false).size() : 0);
  });
  std::ranges::sort(pages);
  return pages;
}

std::string page_name(const testing::TestParamInfo<std::string>& page) {
  std::string name = std::filesystem::path(page.param).stem();
  std::ranges::replace(name, '-', '_');
  return name;
}

class DocsPage : public testing::TestWithParam<std::string>, public Workspace {
 protected:
  void run_blocks(bool full, const std::string& preamble = "") const {
    std::filesystem::copy(source_dir() / "examples", path("examples"));
    for (const std::string& block : runnable_blocks(GetParam(), full)) {
      // Without pipefail, as in a user's shell.
      const Outcome outcome = run(fmt::format("{}\nset -e +o pipefail\n{}", preamble, block));
      ASSERT_EQ(outcome.status, 0) << block << outcome.out << outcome.err;
    }
  }
};

class FullDocsPage : public DocsPage {};

TEST_P(DocsPage, CommandsSucceed) { run_blocks(false); }

TEST_P(FullDocsPage, CommandsSucceed) {
  std::string preamble = ". " + test_file("project/surroundings.sh");
  if (GetParam() == "docs/virtual-machines.md") {
    preamble +=
        "; set -- " +
        guest_command(*this, "modprobe virtio_console; hwtrace-agent && cat /proc/version") +
        R"(; guest=("${@:2}"))";
  }
  run_blocks(true, preamble);
}

INSTANTIATE_TEST_SUITE_P(Docs, DocsPage, testing::ValuesIn(pages_with_commands(false)), page_name);
INSTANTIATE_TEST_SUITE_P(Docs, FullDocsPage, testing::ValuesIn(pages_with_commands(true)),
                         page_name);

// Commands in tables and sentences have placeholders, and those for hardware cannot run.
TEST(Docs, NameOnlyOptionsThatTheCommandsHave) {
  const Workspace workspace;
  const std::vector<Row> uses = rows_of(workspace.output_of(
      "cd " + shell_quoted(source_dir().string()) +
      R"(; grep -ohP '(?<=`|^|sudo )hwtrace [a-z]+ [^`|]*' *.md docs/*.md | sed 's/ -- .*//' |)"
      R"( awk '{ for (i = 3; i <= NF; ++i) if ($i ~ /^--[a-z]/) print $2 "\t" $i }' | sort -u)"));
  ASSERT_GT(uses.size(), 40U);
  for (const Row& use : uses) {
    EXPECT_THAT(workspace.output_of("hwtrace " + use[0] + " --help"),
                testing::HasSubstr(use[1] + " "))
        << use[0];
  }
}

}  // namespace
}  // namespace hwtrace::test
