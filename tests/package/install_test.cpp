#include <fmt/core.h>
#include <gmock/gmock.h>

#include "support/workspace.h"

namespace hwtrace::test {
namespace {

using testing::HasSubstr;

// The prefix is moved after installing, and is not the configured one.
class Installed : public testing::Test {
 protected:
  void SetUp() override {
    if (workspace.run(fmt::format("grep -q fsanitize {}/CMakeCache.txt", build)).status == 0) {
      GTEST_SKIP() << "a build with a sanitizer is not for installing";
    }
    workspace.output_of(
        fmt::format("cmake --install {} --prefix \"$PWD/first\" && mv first 'a prefix'", build));
    workspace.output_of("ln -s 'a prefix' prefix");
  }

  std::string bash_completions(std::string_view words) {
    return workspace.output_of(fmt::format(
        ". prefix/share/bash-completion/completions/hwtrace; COMP_WORDS=(hwtrace {}); "
        "COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); "
        R"(_hwtrace hwtrace "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"; echo "${{COMPREPLY[*]}}")",
        words));
  }

  Workspace workspace;
  const std::string build = shell_quoted(build_dir().string());
};

TEST_F(Installed, TheCommandFindsItsPluginAndTheAgentIsStatic) {
  const Outcome outcome = workspace.run(
      "echo quit | prefix/bin/hwtrace record --source qemu -- qemu-system-x86_64 -accel tcg "
      "-nic none -nodefaults -display none -S -monitor stdio && prefix/bin/hwtrace info");
  EXPECT_THAT(outcome.err, testing::Not(HasSubstr("no emulated CPU")));
  EXPECT_THAT(outcome.err, HasSubstr("wrote"));
  EXPECT_THAT(workspace
                  .run("rm -r prefix/lib*/hwtrace; prefix/bin/hwtrace record --source qemu -- "
                       "qemu-system-x86_64")
                  .err,
              HasSubstr("hwtrace-qemu.so is missing"));
  EXPECT_THAT(workspace.output_of("readelf -d prefix/bin/hwtrace-agent"),
              HasSubstr("no dynamic section"));
}

TEST_F(Installed, TheLibraryExportsWhatTheHeadersDeclareAndNoMore) {
  workspace.output_of(
      "nm -DC --defined-only prefix/lib/libhwtrace.so | cut -d' ' -f3- | "
      R"(sed -E 's/^(typeinfo|typeinfo name|vtable) for //; s/^hwtrace:://; s/(::|[([]).*//' | )"
      "sort -u >exported; cat prefix/include/hwtrace/* | tr '\\n' ' ' >headers");
  ASSERT_GT(lines_of(read_file(workspace.path("exported"))).size(), 30U);
  workspace.output_of(
      R"sh({ grep -oP '(class|struct) HWTRACE_API \K\w+' headers | tee classes; )sh"
      R"sh(grep -oP '(?<!class |struct |define )HWTRACE_API [^;({]*?\K\w+(?=\()' headers | )sh"
      R"sh(sort -u | tee functions; } | sort -u >declared)sh");
  EXPECT_EQ(workspace.output_of("comm -23 exported declared"), "");
  EXPECT_EQ(workspace.output_of("comm -13 exported functions"), "");
}

TEST_F(Installed, ProgramsBuildAgainstItWithPkgConfigAndCMake) {
  std::filesystem::copy(source_dir() / "examples", workspace.path("examples"));
  workspace.write("CMakeLists.txt",
                  "cmake_minimum_required(VERSION 4.4)\nproject(user CXX)\n"
                  "find_package(hwtrace 0.1 REQUIRED)\nadd_executable(blocks examples/blocks.cpp)\n"
                  "target_link_libraries(blocks hwtrace::hwtrace)\n");
  workspace.output_of(
      "cc examples/region.c -o region $(PKG_CONFIG_PATH=prefix/lib/pkgconfig pkg-config --cflags "
      "--libs hwtrace) && cmake -B out -G Ninja -DCMAKE_PREFIX_PATH=$PWD/prefix && ninja -C out && "
      "LD_LIBRARY_PATH=prefix/lib ./region");
  EXPECT_THAT(workspace.output_of("out/blocks region.data"), HasSubstr("fibonacci"));
}

TEST_F(Installed, TheHeadersNeedOnlyCpp20AndC11) {
  EXPECT_EQ(workspace.output_of(R"(cd prefix/include && printf '#include <%s>\n' hwtrace/*.h | )"
                                "c++ -xc++ -std=c++20 -pedantic -fsyntax-only -I. - 2>&1 && "
                                R"(printf '#include <%s>\n' hwtrace/hwtrace*.h | )"
                                "cc -xc -std=c11 -pedantic -fsyntax-only -I. - 2>&1"),
            "");
}

TEST_F(Installed, EachCommandHasAManualPageWithAllItsOptions) {
  const auto commands = lines_of(
      workspace.output_of("hwtrace --help | sed -n '/^Commands:/,/^$/s/^  \\([a-z]*\\) .*/\\1/p'"));
  ASSERT_GE(commands.size(), 10U);
  for (const std::string& command : commands) {
    const Outcome page = workspace.run(
        fmt::format("groff -man -ww -Tascii -P-cbou prefix/share/man/man1/hwtrace-{}.1", command));
    EXPECT_EQ(page.err, "");
    for (const std::string& option : lines_of(workspace.output_of(
             fmt::format("hwtrace {} --help | grep -oP '^  (-\\w,)?\\K--[a-z0-9-]+'", command)))) {
      if (option == "--help") continue;
      EXPECT_THAT(page.out, HasSubstr(option)) << command;
    }
  }
  EXPECT_EQ(workspace.run("groff -man -ww -z prefix/share/man/man1/hwtrace{,-agent}.1").err, "");
}

TEST_F(Installed, BashCompletesCommandsOptionsAndValues) {
  workspace.write("some recording", "");
  EXPECT_EQ(bash_completions("cov"), "coverage\n");
  EXPECT_EQ(bash_completions("record --snap"), "--snapshot-at\n");
  EXPECT_EQ(bash_completions("record --timing c"), "coarse cycles\n");
  EXPECT_EQ(bash_completions("calls --strict som"), "some recording\n");
  EXPECT_EQ(bash_completions("calls --depth som"), "\n");
}

// Types into an interactive zsh, whose Enter key shows the line and ends it.
TEST_F(Installed, ZshCompletesCommandsOptionsAndValues) {
  workspace.write(".home/.zshrc", R"(fpath+=(prefix/share/zsh/site-functions)
autoload -U compinit && compinit -u -D
keep() { print -r -- $BUFFER >>completed; BUFFER=; }
zle -N keep && bindkey '^M' keep && bindkey '^J' keep && bindkey -s '^X' 'exit^O'
bindkey '^O' accept-line
PS1=ready
)");
  workspace.write("type.zsh", R"(zmodload zsh/zpty
zpty shell zsh -i
zpty -r shell shown '*ready*'
zpty -w -n shell $'hwtrace cov\t\nhwtrace record --snap\t\nhwtrace record --timing cy\t\n\C-x'
zpty -r shell >/dev/null
)");
  workspace.output_of("TERM=dumb timeout 120 zsh type.zsh || true");
  EXPECT_EQ(read_file(workspace.path("completed")),
            "hwtrace coverage \nhwtrace record --snapshot-at \nhwtrace record --timing cycles \n");
}

}  // namespace
}  // namespace hwtrace::test
