// Trouble that users of other tracers have reported, provoked with real programs.

#include <fmt/core.h>
#include <gmock/gmock.h>

#include "support/workspace.h"

namespace hwtrace::test {
namespace {

using testing::HasSubstr;

class Reports : public testing::Test, public Workspace {
 protected:
  void compile(const std::string& name, std::string_view source,
               std::string_view options = "") const {
    write(name + ".c", source);
    output_of(fmt::format("cc -O1 -fno-inline -Wl,--build-id {0}.c -o {0} {1}", name, options));
  }

  // Those that begin with "my_", as they were entered or returned to.
  std::string functions() const {
    return output_of("hwtrace flow --strict --fields symbol | uniq | grep ^my_ | xargs");
  }
};

TEST_F(Reports, AKilledRecorderLeavesAFileThatOpens) {
  compile("spin",
          "#include <unistd.h>\nvoid my_step(void) { usleep(1000); }\n"
          "int main(void) { while (access(\"stop\", F_OK)) my_step(); }");
  output_of(R"(hwtrace record -- ./spin >/dev/null 2>&1 & recorder=$!
    for _ in $(seq 1200); do
      [[ $(hwtrace flow --fields symbol 2>/dev/null) == *my_step* ]] && break
      sleep 0.05
    done
    kill -KILL $recorder; wait $recorder; touch stop; sleep 0.1)");
  EXPECT_THAT(output_of("hwtrace flow --fields symbol | sort -u"), HasSubstr("my_step"));
}

TEST_F(Reports, TheVdsoDecodesFromTheRecordingAlone) {
  compile("clock",
          "#include <time.h>\nint main(void) { struct timespec t;"
          " for (int i = 0; i < 9; ++i) clock_gettime(CLOCK_MONOTONIC, &t); }");
  output_of("hwtrace record -- ./clock && mv hwtrace.data moved");
  EXPECT_THAT(output_of("cat moved | hwtrace flow - --strict --fields module,symbol | sort -u"),
              testing::ContainsRegex("\\[vdso\\]\t(__vdso_)?clock_gettime"));
}

TEST_F(Reports, APluginAtTheAddressOfAnEarlierOneHasItsOwnNames) {
  compile("a.so", "int my_a(int n) { return n + 1; } int go(int n) { return my_a(n); }",
          "-shared -fPIC");
  compile("b.so",
          "int my_b(int n) { while (n > 1) n /= 3; return n; } int go(int n) { return my_b(n); }",
          "-shared -fPIC");
  compile("host", R"(#include <dlfcn.h>
    int main(int argc, char** argv) {
      void* places[3];
      for (int i = 1; i < argc; ++i) {
        void* plugin = dlopen(argv[i], RTLD_NOW);
        places[i] = dlsym(plugin, "go");
        ((int (*)(int))places[i])(100);
        dlclose(plugin);
      }
      return (long)places[1] >> 12 != (long)places[2] >> 12;
    })");
  output_of("hwtrace record -- ./host ./a.so ./b.so");
  EXPECT_EQ(output_of("hwtrace flow --strict --fields symbol | uniq | grep '^my_.$' | xargs"),
            "my_a my_b\n");
}

TEST_F(Reports, GeneratedCodeHasItsBytesEachTimeAndNamesFromThePerfMap) {
  compile("jit", R"(#include <stdio.h>
    #include <string.h>
    #include <sys/mman.h>
    #include <unistd.h>
    int main(void) {
      char path[64], *page = mmap(0, 4096, 7, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
      sprintf(path, "/tmp/perf-%d.map", getpid());
      fprintf(fopen(path, "w"), "%lx 10 my_generated code\n", (long)page);
      puts(path);
      memcpy(page, "\x90\x90\xc3", 3);
      ((void (*)(void))page)();
      memcpy(page, "\x31\xc0\xc3", 3);
      ((void (*)(void))page)();
    })");
  output_of("rm $(hwtrace record -- ./jit)");
  EXPECT_EQ(output_of("hwtrace flow --strict --fields symbol,asm | grep '^my_generated code' | cut "
                      "-f2 | xargs"),
            "nop nop ret xor eax, eax ret\n");
}

TEST_F(Reports, CodeMappedFromAFileOfAnotherFormatIsKept) {
  write("blob", "\x31\xc0\xc3");
  compile("loader",
          "#include <fcntl.h>\n#include <sys/mman.h>\nint main(void) {"
          " return ((int (*)(void))mmap(0, 3, 5, MAP_PRIVATE, open(\"blob\", 0), 0))(); }");
  output_of("hwtrace record -- ./loader && rm blob");
  EXPECT_EQ(output_of("hwtrace flow --strict --fields module,asm | grep blob | cut -f2"),
            "xor eax, eax\nret\n");
}

TEST_F(Reports, AProgramInAnotherMountNamespaceIsNotTakenForTheOneAtItsPath) {
  if (run("unshare -Urm true").status != 0) GTEST_SKIP() << "no user namespaces";
  for (const char* build_id : {"sha1", "none"}) {
    const std::string option = fmt::format("-Wl,--build-id={}", build_id);
    compile("inside", "int my_inside(void) { return 0; } int main(void) { return my_inside(); }",
            option);
    compile("outside",
            "int my_outside(int n) { return n * 7; } int main(int n) { return my_outside(n); }",
            option + " -w");
    output_of(
        "mkdir -p app; cp outside app/prog; hwtrace record -- unshare -Urm sh -c "
        "'mount -t tmpfs none app && cp inside app/prog && app/prog'; rm inside");
    EXPECT_EQ(functions(), "my_inside\n") << build_id;
  }
}

constexpr std::string_view changed_program =
    "int my_new(int n) { return n * 7; } int main(void) { return my_new(0); }";

TEST_F(Reports, AProgramThatUnlinksItselfDecodesAfterARebuild) {
  compile("prog",
          "#include <unistd.h>\nint my_old(char* self) { return unlink(self); }\n"
          "int main(int argc, char** argv) { return my_old(argv[0]); }");
  output_of("hwtrace record -- ./prog");
  compile("prog", changed_program);
  EXPECT_EQ(functions(), "my_old my_old\n");
}

TEST_F(Reports, AProgramThatWasDeletedBeforeItRanHasItsNames) {
  compile("prog", "int my_old(void) { return 0; } int main(void) { return my_old(); }");
  output_of("hwtrace record -- sh -c 'exec 3<prog; rm prog; exec /proc/self/fd/3'");
  compile("prog", changed_program);
  EXPECT_EQ(functions(), "my_old\n");
}

TEST_F(Reports, ARebuiltProgramIsRefusedByName) {
  compile("prog", "int main(void) {}");
  output_of("hwtrace record -- ./prog");
  compile("prog", changed_program);
  const Outcome flow = run("hwtrace flow --strict --fields symbol");
  EXPECT_EQ(flow.status, 3);
  EXPECT_THAT(flow.out, testing::Not(HasSubstr("my_new")));
  EXPECT_THAT(flow.err, HasSubstr(path("prog").string() + " has build id"));
}

}  // namespace
}  // namespace hwtrace::test
