// Traces that come without a perf.data around them: rings, simple-pt's files and its panic dump.

#include <fmt/core.h>
#include <gmock/gmock.h>

#include "pt/sync.h"
#include "recording/stage.h"

namespace hwtrace::test {
namespace {

using testing::EndsWith;
using testing::HasSubstr;

// Two processes with different code at one address, told apart by CR3 alone.
struct BareTrace : Stage {
  BareTrace() {
    link("first", narrow);
    link("second", wide);
    pt::Unit cpu({.psb_bytes = 256}, [&](Bytes bytes) { trace += as_text(bytes); });
    for (unsigned turn = 0; turn < 120; ++turn) {
      const bool is_first = turn % 3 != 0;
      cpu.time(3200 * (turn + 1));
      // With page table isolation and a PCID.
      cpu.set_paging(is_first ? 0x7a000 + 0x1000 + 0x20 : 0x9c000, false);
      cpu.enable(program_start);
      cpu.disable();
      for (const Address ip : (is_first ? narrow : wide).addresses()) {
        rows += fmt::format("{}\t{}\t{:x}\n", is_first ? 41 : 42, 1000 * (turn + 1), ip);
      }
    }
    cpu.flush();
    sideband = fmt::format(
        "meta nom_freq 32\nmeta family 6\nmeta model 151\nmeta stepping 2\nmeta mtc_freq 0\n"
        "12.5 41 7a000 401000 4096 1000\t{}\n0.0 42 9c000 401000 1000 4096\t{}\n",
        path("first").string(), path("second").string());
    write("ptout.sideband", sideband);
    write("ptout.cpuid",
          "Supports PT\nTSC ratio:\t\t2 166\nFamily:\t\t6\nModel:\t\t151\nStepping:\t2\n");
  }

  std::string rows_of(const std::string& arguments) const {
    return output_of("hwtrace flow --strict --fields pid,time,ip " + arguments);
  }

  // `prefix` goes before each message, and `suffix` after it.
  std::string dump(const std::string& prefix, const std::string& suffix = "") const {
    write("bytes", trace);
    std::vector<std::string> lines = lines_of(output_of("base64 bytes"));
    lines.insert(lines.begin() + 3, "usb 1-1: new device");
    lines.insert(lines.end() - 1, "watchdog: done");
    lines.insert(lines.begin(), {"Kernel panic - not syncing: test",
                                 fmt::format("PT DUMP START OFF {:x} CPU 3 BUF 00000000c0ffee00",
                                             0x500 + trace.size() - 16)});
    lines.emplace_back("PT DUMP END 500");
    std::string log;
    for (const std::string& line : lines)
      log.append(prefix).append(line).append(suffix).append("\n");
    return log;
  }

  std::string trace, rows, sideband;
};

TEST(Rings, DecodeWrappedOrNot) {
  Stage stage;
  stage.link("prog", {.nops = 100});
  for (unsigned turn = 0; turn < 150; ++turn)
    stage.run(1, {}, {{.start = program_start + turn % 97, .nops = 100 - turn % 97}});
  const std::string trace(as_text(stage.pending(1)));
  stage.write("fresh", trace + std::string(4096 - trace.size(), '\0'));
  EXPECT_EQ(stage.decoded("fresh --elf prog"), stage.truth);
  EXPECT_EQ(stage.decoded(fmt::format("fresh --elf prog --wrap {}", trace.size())), stage.truth);

  stage.write("straight", trace.substr(trace.size() - 1024));
  const std::string expected = stage.decoded("straight --elf prog");
  ASSERT_THAT(stage.truth, EndsWith(expected));
  const std::size_t in_a_psb = 1024 - pt::find_psb(Rope(text_bytes(trace).last(1024)), 0) - 7;
  for (const std::size_t position :
       {std::size_t{0}, std::size_t{1}, std::size_t{333}, in_a_psb, std::size_t{1024}}) {
    stage.write("ring", trace.substr(trace.size() - position) +
                            trace.substr(trace.size() - 1024, 1024 - position));
    EXPECT_EQ(stage.decoded(fmt::format("ring --elf prog --wrap {}", position)), expected)
        << position;
  }
  EXPECT_EQ(stage.run("hwtrace flow ring --wrap 1025").status, 2);
}

TEST(SimplePt, ProcessesAreToldApartByCr3) {
  const BareTrace stage;
  stage.write("ptout.3", stage.trace);
  EXPECT_EQ(stage.rows_of("ptout.3"), stage.rows);
  EXPECT_EQ(stage.output_of("hwtrace flow ptout --pid 42 --fields cpu,comm,symbol | uniq"),
            "3\tsecond\tsecond\n");
  stage.output_of(
      R"(sed -i 's/$/\r/; s/meta/META/; 1i sideband of a run\n' ptout.sideband; iconv -t UTF-16 ptout.sideband > x; mv x ptout.sideband)");
  EXPECT_EQ(stage.rows_of("ptout.3"), stage.rows);
}

TEST(SimplePt, APanicDumpOpensFromAnyKindOfLog) {
  const BareTrace stage;
  for (const auto& [prefix, suffix] : std::vector<std::pair<std::string, std::string>>{
           {"", ""},
           {"[   12.345678] ", "\r"},
           {"<4>[   12.345678][ T41] ", ""},
           {"[\u00a012.345678]\u00a0", ""},
           {"4,812,12345678,-;", ""},
           {"\x1b[32m[Sat Jan  2 09:00:00 2027] \x1b[0m", ""},
           {"Jan 02 09:00:00 box kernel: ", ""},
           {"__CURSOR=s=1;i=2\nPRIORITY=4\n_TRANSPORT=kernel\nMESSAGE=", "\n"},
           {R"({"_TRANSPORT":"kernel","MESSAGE":")", R"(","PRIORITY":"4"})"}}) {
    stage.write("log", stage.dump(prefix, suffix));
    const Outcome flow = stage.run("hwtrace flow log --strict --fields pid,time,ip");
    EXPECT_EQ(flow.out, stage.rows) << prefix;
    EXPECT_EQ(flow.err, "") << prefix;
  }
}

TEST(SimplePt, ADumpThatIsCutOrLacksLinesSaysSo) {
  const BareTrace stage;
  stage.write("whole", stage.dump(""));
  const Outcome cut = stage.run("head -20 whole > log; hwtrace flow log --fields pid,time,ip");
  EXPECT_NE(cut.out, "");
  EXPECT_THAT(stage.rows, testing::StartsWith(cut.out));
  EXPECT_THAT(cut.err, HasSubstr("dump of CPU 3 is cut short"));
  EXPECT_THAT(stage.run("sed 9d whole > log; hwtrace flow log").err,
              HasSubstr("has lost or repeated lines"));
}

TEST(Snapshot, NamesNoFileOutsideItsFolder) {
  const Workspace folder;
  folder.output_of(
      R"(mkdir s; echo > trace.ini; printf '[trace]\nmetadata=../trace.ini\n' > s/snapshot.ini)");
  EXPECT_THAT(folder.run("hwtrace info s").err, HasSubstr("../trace.ini, which is not in"));
}

}  // namespace
}  // namespace hwtrace::test
