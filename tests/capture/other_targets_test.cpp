// Other targets' compilers, and the sources of the drivers whose interfaces are spelt out here.

#include <fmt/core.h>
#include <gmock/gmock.h>

#include "capture/simple_pt/driver.h"
#include "support/conda.h"

namespace hwtrace::test {
namespace {

std::string in_source(const std::string& path) {
  return shell_quoted((source_dir() / path).string());
}

TEST(FullCrossCompile, Arm64CommandDecodesAsThisOneDoes) {
  const Workspace workspace;
  const std::string folder = shell_quoted((build_dir() / "arm64").string());
  const auto gcc = conda_prefix(workspace, "gcc-arm64", "'gxx_impl_linux-aarch64>=15'");
  if (!gcc) GTEST_SKIP() << "needs micromamba";
  workspace.output_of(
      fmt::format("{} {} {} >&2", in_source("tests/capture/build-for-arm64"), folder, *gcc));
  const std::string arm64 = fmt::format("qemu-aarch64 -L {0}/sysroot {0}/build/hwtrace", folder);
  for (const auto& entry : std::filesystem::directory_iterator(source_dir() / "tests/recordings")) {
    if (entry.path().extension() != ".data") continue;
    for (const char* command : {"flow --strict", "calls", "coverage --format edges"}) {
      const auto arguments = fmt::format(" {} {}", command, shell_quoted(entry.path().string()));
      EXPECT_EQ(workspace.output_of(arm64 + arguments), workspace.output_of("hwtrace" + arguments))
          << arguments;
    }
  }
  EXPECT_THAT(workspace.run(arm64 + " doctor").out, testing::HasSubstr("perf"));
}

// Zig is a compiler that comes with FreeBSD's headers.
class FullFreeBsd : public testing::Test {
 protected:
  void SetUp() override {
    if (workspace_.run("command -v zig").status != 0) {
      const auto prefix = conda_prefix(workspace_, "zig", "zig=0.15");
      if (!prefix) GTEST_SKIP() << "needs zig or micromamba";
      compiler_ = *prefix + "/bin/" + compiler_;
    }
  }

  Workspace workspace_;
  std::string compiler_ = "zig c++ -target x86_64-freebsd";
};

TEST_F(FullFreeBsd, PortableCodeCompilesAndIsComplete) {
  EXPECT_EQ(
      workspace_.output_of(fmt::format("{} {} {}", in_source("tests/capture/compile-for-freebsd"),
                                       shell_quoted(build_dir().string()), compiler_)),
      "");
}

TEST_F(FullFreeBsd, HwtInterfaceIsThatOfItsHeaders) {
  const char* const checkout = std::getenv("HWTRACE_FREEBSD_SOURCE");
  if (!checkout) GTEST_SKIP() << "HWTRACE_FREEBSD_SOURCE names no checkout of FreeBSD 15";
  workspace_.output_of(fmt::format(
      "{} -std=c++23 -w -c -I{} -idirafter {}/sys -include sys/hwt.h -include amd64/pt/pt.h {}",
      compiler_, in_source("src"), shell_quoted(checkout), in_source("src/capture/hwt/abi.cpp")));
}

TEST(SimplePtSource, InterfaceIsThatOfTheModule) {
  namespace ours = capture::simple_pt;
  const char* const checkout = std::getenv("HWTRACE_SIMPLE_PT_SOURCE");
  if (!checkout) GTEST_SKIP() << "HWTRACE_SIMPLE_PT_SOURCE names no checkout of simple-pt";
  const Workspace workspace;
  const std::string enter = "cd " + shell_quoted(checkout) + " && ";
  EXPECT_EQ(workspace.output_of(enter + "awk '/^#define SIMPLE_PT_/ { print $2, $3 }' simple-pt.h"),
            fmt::format("SIMPLE_PT_SET_CPU {}\nSIMPLE_PT_GET_SIZE {}\nSIMPLE_PT_GET_OFFSET {}\n",
                        int{ours::set_cpu}, int{ours::get_size}, int{ours::get_offset}));

  // Each with its mode.
  std::vector<std::string> used = {"start 0644", "enumerate_all 0644", "pt_num_buffers 0444"};
  for (const auto& [name, value] : ours::plain_settings()) used.push_back(name + " 0644");
  EXPECT_THAT(
      lines_of(workspace.output_of(
          enter + R"(sed -En 's/^module_param\w*\((\w+),.* (0[0-7]+)\);/\1 \2/p' simple-pt.c)")),
      testing::IsSupersetOf(used));
}

}  // namespace
}  // namespace hwtrace::test
