#include <gtest/gtest.h>

#include <map>
#include <set>

#include "support/workspace.h"

namespace hwtrace::test {
namespace {

// Besides these, each folder may include itself, base/ and the public headers.
const std::map<std::string, std::set<std::string>> allowed_includes = {
    {"base", {}},
    {"x86", {}},
    {"pt", {}},
    {"image", {}},
    {"recording", {"pt"}},
    {"capture", {"x86", "pt", "image", "recording"}},
    {"flow", {"x86", "pt", "image", "recording"}},
    {"analysis", {"x86", "image", "flow"}},
    {"output", {"x86", "pt", "image", "recording", "flow", "analysis"}},
    {"api", {"x86", "pt", "image", "recording", "capture", "flow", "analysis", "output"}},
    {"library", {}},
    {"cli", {}},
    {"agent", {"x86", "pt", "capture"}},
    {"qemu-plugin", {"x86", "pt", "capture"}},
};

TEST(Layers, IncludeOnlyThoseAboveThem) {
  const std::string listing = Workspace().output_of(
      "cd " + shell_quoted((source_dir() / "src").string()) +
      R"( && grep -rE '^#include "[^"]+/' . | sed -E 's|^\./([^/]+)(/[^:]*):#include "([^/]+)/.*|\1 \3 \2|')");
  ASSERT_GT(lines_of(listing).size(), 100);
  for (const std::string& line : lines_of(listing)) {
    const std::vector<std::string> words = split(line, ' ');
    const std::string& from = words[0];
    const std::string& to = words[1];
    ASSERT_TRUE(allowed_includes.contains(from)) << from << "/ has no row in the table";
    const bool free = to == from || to == "hwtrace" || to == "base";
    EXPECT_TRUE(free || allowed_includes.at(from).contains(to))
        << from << words[2] << " includes " << to << "/";
  }
}

TEST(Layers, PublicHeadersIncludeNoPrivateOne) {
  const Outcome found = Workspace().run("grep -r '^#include \"' " +
                                        shell_quoted((source_dir() / "include").string()) +
                                        " | grep -v '\"hwtrace/'");
  EXPECT_EQ(found.out, "");
}

}  // namespace
}  // namespace hwtrace::test
