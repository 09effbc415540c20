#include <fmt/core.h>
#include <gmock/gmock.h>
#include <unistd.h>

#include "support/conda.h"
#include "support/docs.h"

namespace hwtrace::test {
namespace {

using testing::HasSubstr;

class FullCleanRoot : public testing::Test {
 protected:
  void SetUp() override {
    if (::geteuid() != 0) GTEST_SKIP() << "debootstrap needs root";
    const auto gcc = conda_prefix(workspace, "gcc", "gxx_impl_linux-64=16");
    const auto cmake = conda_prefix(workspace, "cmake", "cmake=4.4");
    if (!gcc || !cmake) GTEST_SKIP() << "needs micromamba";
    tools = *gcc + " " + *cmake;
    workspace.output_of("chmod 755 .");
  }

  void run_inside(std::string_view script) {
    workspace.output_of(fmt::format(
        "{} . {} {}", shell_quoted((source_dir() / "tests/package/clean-root").string()), tools,
        shell_quoted(script)));
  }

  std::string result(std::string_view name) { return read_file(workspace.path(name)); }

  Workspace workspace;
  std::string tools;
};

TEST_F(FullCleanRoot, TheDebServesAnOrdinaryUserAndAProgrammer) {
  std::filesystem::copy(source_dir() / "examples", workspace.path("examples"));
  workspace.output_of(
      fmt::format("cpack --config {}/CPackConfig.cmake -B .", shell_quoted(build_dir().string())));
  run_inside(R"(
    apt-get install -y -qq --no-install-recommends ./hwtrace_*.deb
    su - user -c 'hwtrace record -- ls / && hwtrace report -o report.html && hwtrace calls' >calls
    cp ~user/report.html ~user/hwtrace.data .
    apt-get install -y -qq --no-install-recommends libc6-dev pkg-config
    cc examples/region.c -o region $(pkg-config --cflags --libs hwtrace)
    c++ -std=c++20 examples/blocks.cpp -o blocks $(pkg-config --cflags --libs hwtrace)
    su - user -c '/shared/region && /shared/blocks region.data' >functions
    apt-get purge -y -qq hwtrace
    find /usr -name '*hwtrace*' >left)");
  EXPECT_THAT(result("calls"), HasSubstr("readdir"));
  EXPECT_THAT(result("report.html"), HasSubstr("readdir"));
  EXPECT_THAT(result("functions"),
              testing::AllOf(HasSubstr("5, recorded"), HasSubstr("fibonacci")));
  EXPECT_EQ(result("left"), "");
}

// It installs the libraries, builds the product from nothing, and runs the quick tests.
TEST_F(FullCleanRoot, TheReadmesTwoCommandsAndTheWaysToInstallWorkFromAClone) {
  workspace.output_of(fmt::format(
      "git -c safe.directory='*' clone -q --bare {} hwtrace.git && chown -R 1000 hwtrace.git",
      shell_quoted(source_dir().string())));
  workspace.write("readme", shell_blocks("README.md").at(0));
  std::string installing;
  for (const std::string& block : shell_blocks("docs/installing.md")) installing += block;
  workspace.write("installing", installing);
  run_inside(R"(
    apt-get install -y -qq --no-install-recommends git sudo
    echo 'APT::Get::Assume-Yes "true";' >/etc/apt/apt.conf.d/yes
    echo 'user ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/user
    echo 'Defaults env_keep += http_proxy' >>/etc/sudoers.d/user
    su -w http_proxy - user -c 'git clone file:///shared/hwtrace.git && cd hwtrace &&
                                bash -e /shared/readme && bash -e /shared/installing' >shown ||
      { tail -60 shown >&2; false; })");
  EXPECT_THAT(result("shown"), testing::AllOf(HasSubstr("readdir"), HasSubstr("100% tests passed"),
                                              HasSubstr("fibonacci")));
}

}  // namespace
}  // namespace hwtrace::test
