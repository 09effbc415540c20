// Runs the ```sh blocks of each page, in order, in one folder. A block whose first line is
// "# needs ..." cannot run here. The blocks that call ./dev run in the clean-root test.

#include <gtest/gtest.h>

#include <algorithm>

#include "support/workspace.h"

namespace hwtrace::test {
namespace {

std::vector<std::string> runnable_blocks(const std::string& page) {
  std::vector<std::string> blocks;
  bool inside = false;
  for (const std::string& line : lines_of(read_file(source_dir() / page))) {
    if (line.starts_with("```")) {
      inside = line == "```sh";
      if (inside) blocks.emplace_back();
    } else if (inside) {
      blocks.back() += line + "\n";
    }
  }
  std::erase_if(blocks, [](const std::string& block) {
    return block.starts_with("# needs ") || block.find("./dev ") != std::string::npos;
  });
  return blocks;
}

std::vector<std::string> pages_with_commands() {
  std::vector<std::string> pages = {"README.md"};
  for (const auto& entry : std::filesystem::directory_iterator(source_dir() / "docs")) {
    if (entry.path().extension() == ".md")
      pages.push_back("docs/" + entry.path().filename().string());
  }
  std::erase_if(pages, [](const std::string& page) { return runnable_blocks(page).empty(); });
  std::ranges::sort(pages);
  return pages;
}

class DocsPage : public testing::TestWithParam<std::string> {};

TEST_P(DocsPage, CommandsSucceed) {
  const Workspace workspace;
  std::filesystem::copy(source_dir() / "examples", workspace.path("examples"),
                        std::filesystem::copy_options::recursive);
  for (const std::string& block : runnable_blocks(GetParam())) {
    // Without pipefail, as in a user's shell.
    const Outcome outcome = workspace.run("set -e +o pipefail\n" + block);
    ASSERT_EQ(outcome.status, 0) << block << outcome.err;
  }
}

INSTANTIATE_TEST_SUITE_P(Docs, DocsPage, testing::ValuesIn(pages_with_commands()),
                         [](const auto& page) {
                           std::string name = std::filesystem::path(page.param).stem();
                           std::ranges::replace(name, '-', '_');
                           return name;
                         });

}  // namespace
}  // namespace hwtrace::test
