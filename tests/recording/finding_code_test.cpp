// Where code comes from, and where it must not come from.

#include <elf.h>
#include <fmt/core.h>
#include <gmock/gmock.h>

#include "image/module.h"
#include "recording/stage.h"

namespace hwtrace::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;

// A recording of /opt/app/prog, whose file is ./prog.
struct Elsewhere : Stage {
  explicit Elsewhere(bool with_build_id = true) {
    sideband::Mapping mapping = link("prog", narrow);
    id = image::hex_of(mapping.build_id);
    mapping.path = "/opt/app/prog";
    if (!with_build_id) mapping.build_id.clear();
    add(main_task, mapping);
    run(10, main_task, {narrow});
    finish();
    link("other", wide);
  }

  std::string complaint(const std::string& arguments) const {
    const Outcome outcome = run("timeout 60 hwtrace flow t.data " + arguments);
    EXPECT_EQ(outcome.status, 1);
    EXPECT_EQ(outcome.out, "");
    return outcome.err;
  }

  std::string id;
};

TEST(FindingCode, MissingCodeIsNamedWithItsAddressAndTheOptionsThatSupplyIt) {
  const Elsewhere stage;
  EXPECT_THAT(stage.complaint(""), AllOf(HasSubstr("401000: /opt/app/prog was not found"),
                                         HasSubstr("--elf FILE or --sysroot DIR")));
  EXPECT_EQ(stage.decoded("t.data --elf prog"), stage.truth);
  stage.output_of(
      "mkdir -p root/opt/app; cp prog root/opt/app; objcopy -O binary -j .text prog text");
  EXPECT_EQ(stage.decoded("t.data --sysroot root"), stage.truth);
  EXPECT_EQ(stage.decoded("t.data --raw text:401000"), stage.truth);
}

TEST(FindingCode, AnotherBuildIsNeverUsed) {
  const Elsewhere stage;
  stage.output_of("mkdir -p root/opt/app; cp other root/opt/app/prog");
  for (const char* option : {"--sysroot root", "--elf root/opt/app/prog"}) {
    EXPECT_THAT(stage.complaint(option),
                AllOf(HasSubstr("prog has build id"), HasSubstr(stage.id + " was recorded")));
  }
}

TEST(FindingCode, WithoutABuildIdTheMappedSegmentMustExist) {
  const Elsewhere stage(false);
  stage.output_of("mkdir -p root/opt/app; ld -N -e other other.o -o root/opt/app/prog");
  EXPECT_THAT(stage.complaint("--sysroot root"), HasSubstr("another build"));
  EXPECT_EQ(stage.decoded("t.data --elf prog"), stage.truth);
}

TEST(FindingCode, PerfsBuildIdCacheIsSearched) {
  const Elsewhere stage;
  stage.output_of("perf buildid-cache --add prog && rm prog");
  EXPECT_EQ(stage.decoded(), stage.truth);
}

TEST(FindingCode, DebuginfodIsAskedOnlyIfConfigured) {
  const Elsewhere stage;
  stage.output_of(
      fmt::format("mkdir -p server/buildid/{0}; strip prog -o server/buildid/{0}/executable; "
                  "mv prog server/buildid/{0}/debuginfo",
                  stage.id));
  EXPECT_THAT(stage.complaint(""), HasSubstr("was not found"));
  EXPECT_EQ(stage.output_of("DEBUGINFOD_URLS=file://$PWD/server DEBUGINFOD_CACHE_PATH=$PWD/cache "
                            "hwtrace flow t.data --strict --fields symbol | uniq"),
            "prog\n");
}

TEST(FindingCode, LinksStayInsideTheSysroot) {
  const Elsewhere stage;
  for (const char* target : {"$PWD/prog", "../../../prog", "prog"}) {
    stage.output_of(fmt::format("mkdir -p root/opt/app; ln -sfn {} root/opt/app/prog", target));
    EXPECT_THAT(stage.complaint("--sysroot root"), HasSubstr("was not found")) << target;
  }
  stage.output_of("cp prog root/inside; ln -sfn /inside root/opt/app/prog");
  EXPECT_EQ(stage.decoded("t.data --sysroot root"), stage.truth);
}

TEST(FindingCode, AFifoDoesNotBlock) {
  const Elsewhere stage;
  stage.output_of("mkdir -p root/opt/app; mkfifo root/opt/app/prog");
  EXPECT_THAT(stage.complaint("--sysroot root"), HasSubstr("not a regular file"));
}

TEST(FindingCode, AFileThatMatchesNothingIsNotIgnoredInSilence) {
  const Elsewhere stage;
  stage.output_of("ld -shared --build-id other.o -o other.so");
  EXPECT_THAT(stage.complaint("--elf other.so"), HasSubstr("place it with --elf other.so:BASE"));
}

TEST(FindingCode, ACoreLeadsToTheFilesThatItLeavesOut) {
  Stage stage;
  const sideband::Mapping mapping = stage.link("prog", narrow);
  stage.run(10, {}, {narrow});
  stage.write("trace", as_text(stage.pending(10)));
  std::string files =
      packed(2UL, 0x1000UL, 0x400000UL, 0x401000UL, 0UL, 0x401000UL, 0x402000UL, 1UL) +
      mapping.path + '\0' + mapping.path + '\0';
  files.resize(align_up(files.size(), 4));
  const std::string note = packed(Elf64_Nhdr{5, static_cast<Elf64_Word>(files.size()), NT_FILE}) +
                           std::string("CORE\0\0\0\0", 8) + files;
  stage.write("core", core_file(0x400000, read_file(mapping.path).substr(0, 0x1000), note));
  EXPECT_EQ(stage.decoded("trace --elf core"), stage.truth);
  stage.link("prog", wide);
  EXPECT_THAT(stage.run("hwtrace flow trace --elf core").err, HasSubstr("prog has build id"));
}

TEST(FindingCode, APrivateFileIsNotShownAsCode) {
  Stage stage;
  stage.add(main_task, sideband::Mapping{program_start, 0x1000, 0,
                                         stage.write("secret", as_text(narrow.bytes()))});
  stage.run(10, main_task, {narrow});
  stage.finish();
  const Outcome flow = stage.run("hwtrace flow t.data --fields asm");
  EXPECT_EQ(flow.out, "");
  EXPECT_THAT(flow.err, HasSubstr("secret is not a program"));
}

TEST(FindingCode, ThisMachinesVdsoStandsInForNoOther) {
  Stage stage;
  stage.add(main_task, sideband::Mapping{0x7000, 0x2000, 0, "[vdso]"});
  stage.run(10, main_task, {{.start = 0x7900}});
  stage.finish();
  EXPECT_THAT(stage.run("hwtrace flow t.data").err,
              HasSubstr("7900: the recording has no copy of the vdso"));
}

// A runtime that writes two functions to one address, and then moves the first.
struct Jit : Stage {
  explicit Jit(bool in_ticks) {
    dump = packed(0x4a695444, 1, 40, 62, 0, 10, 0UL, std::uint64_t{in_ticks});
    add(main_task, sideband::Mapping{0x9000, 0x1000, 0, path("jit-10.dump")});
    for (const auto& [name, routine] : {std::pair{"old", narrow}, {"new", wide}}) {
      add(main_task, sideband::Mapping{program_start, 0x1000, 0, "//anon"});
      const ByteString code = routine.bytes();
      record(0, packed(10, 10, program_start, program_start, code.size(), loads++) + name + '\0' +
                    std::string(as_text(code)));
      run(10, main_task, {routine});
    }
    record(1, packed(10, 10, 0x5000UL, program_start, 0x5000UL, narrow.bytes().size(), 0UL));
    run(10, main_task, {{.start = 0x5000, .nops = narrow.nops}});
    finish();
    write("jit-10.dump", dump + "half a rec");
  }

  void record(int kind, const std::string& body) {
    dump += packed(kind, static_cast<std::uint32_t>(16 + body.size()), now += 100) + body;
  }

  std::string dump;
  std::uint64_t loads = 0;
};

TEST(FindingCode, AJitdumpGivesBytesAndNamesOverTime) {
  const Jit stage(true);
  EXPECT_EQ(stage.decoded(), stage.truth);
  EXPECT_EQ(stage.output_of("hwtrace flow t.data --fields symbol | uniq"), "old\nnew\nold\n");
}

TEST(FindingCode, AJitdumpOnAnotherClockGivesAGapWhereAddressesAreReused) {
  const Outcome flow = Jit(false).run("hwtrace flow t.data --fields ip | head -1");
  EXPECT_EQ(flow.out, "5000\n");
  EXPECT_THAT(flow.err, HasSubstr("JITDUMP_USE_ARCH_TIMESTAMP"));
}

TEST(FindingCode, AnonymousCodeWithoutBytesIsAGapAndDecodingGoesOn) {
  Stage stage;
  stage.exec(main_task, "prog", narrow);
  stage.add(main_task, sideband::Mapping{0x5000, 0x1000, 0, "//anon"});
  stage.run(10, main_task, {{.start = 0x5000}});
  stage.truth.clear();
  stage.run(10, main_task, {narrow});
  stage.finish();
  const Outcome flow = stage.run("hwtrace flow t.data --fields machine,vcpu,pid,tid,time,ip");
  EXPECT_EQ(flow.out, stage.truth);
  EXPECT_THAT(flow.err, HasSubstr("at 5000: the recording has no copy of the code in //anon"));
}

}  // namespace
}  // namespace hwtrace::test
