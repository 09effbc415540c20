// ETMv4 traces put together packet by packet, so that the truth is known by construction.

#include <fmt/core.h>
#include <gmock/gmock.h>

#include "recording/etm_packets.h"
#include "recording/stage.h"

namespace hwtrace::test {
namespace {

using testing::HasSubstr;

using namespace etm;

struct ArmSnapshot : Workspace {
  ArmSnapshot(const std::string& trace, const std::string& format = "source_data") {
    write("snapshot.ini",
          "[device_list]\ndevice0=cpu.ini\ndevice1=unit.ini\n[trace]\nmetadata=trace.ini\n");
    write("trace.ini", "[trace_buffers]\nbuffers=b\n[b]\nname=ETB\nfile=trace.bin\nformat=" +
                           format + "\n[source_buffers]\nETM=ETB\n[core_trace_sources]\ncpu=ETM\n");
    write(
        "cpu.ini",
        "[device]\nname=cpu\nclass=core\ntype=Cortex-A53\n[dump]\nfile=code.bin\naddress=0x1000\n");
    write("unit.ini",
          "[device]\nname=ETM\nclass=trace_source\ntype=ETM4\n[regs]\nTRCCONFIGR(id:0x4)=0x40\n"
          "TRCTRACEIDR=0x10\nTRCIDR0=0x28000EA1\nTRCIDR1=0x4100F433\nTRCIDR2=0x488\n");
    write("code.bin", code);
    write("trace.bin", trace);
  }

  void set_register(std::string_view name, std::uint32_t value) const {
    output_of(fmt::format("sed -i '/^{0}/d; $a {0}={1}' unit.ini", name, value));
  }
};

TEST(CoreSight, ASnapshotGivesInstructionsBranchesAndThreads) {
  const std::string trace = start_of_trace + one_run(7) + one_run(8);
  for (const auto& [bytes, format] :
       {std::pair{trace, "source_data"}, {framed(0x10, trace), "coresight"}}) {
    const ArmSnapshot snapshot(bytes, format);
    EXPECT_EQ(snapshot.output_of("hwtrace flow . --strict --fields tid,ip"),
              rows_of_run("7\t") + rows_of_run("8\t"));
    EXPECT_EQ(snapshot.output_of("hwtrace coverage . --format edges --fields from,to,count | sort"),
              "1004\t1014\t4\n1008\t1000\t2\n1008\t100c\t2\n1018\t1008\t4\n");
    EXPECT_EQ(snapshot.output_of(
                  "hwtrace flow . --tid 8 --branches --fields kind | uniq | tail -3 | xargs"),
              "call return syscall\n");
  }
}

TEST(CoreSight, AnOverflowIsAGapThatNoEdgeCrosses) {
  const std::string overflow = packed('\0', '\x05');
  const ArmSnapshot snapshot(start_of_trace + trace_on(main_start, 7) + taken + taken + overflow +
                                 start_of_trace + one_run(7),
                             "source_data");
  const Outcome edges = snapshot.run(
      "hwtrace coverage . --strict --format edges --fields from,to,count | grep ^1018");
  EXPECT_EQ(edges.out, "1018\t1008\t2\n");
  EXPECT_THAT(edges.err, HasSubstr("(overflow)"));
}

TEST(CoreSight, PacketsThatWouldCrashOpenCsdAreGaps) {
  const std::string mispredict = address(main_start) + "\x30";
  const std::string exception_without_address = "\x06\x05\x2d\x01";
  const ArmSnapshot snapshot(start_of_trace + one_run(7) + mispredict + start_of_trace +
                                 exception_without_address + start_of_trace + one_run(8),
                             "source_data");
  const Outcome flow = snapshot.run("hwtrace flow . --fields tid,ip");
  EXPECT_EQ(flow.out, rows_of_run("7\t") + rows_of_run("8\t"));
  EXPECT_THAT(flow.err, HasSubstr("(bad_packet)"));
}

// Each stands between two good runs, of which it must cost neither.
TEST(CoreSight, OtherHazardsOfOpenCsdCostOnlyTheirOwnStretch) {
  struct Hazard {
    const char* what;
    std::string packets;
    const char* gap;
    const char* register_name = "TRCIDR8";
    std::uint32_t value = 0;
  };
  const std::string started = start_of_trace + trace_on(main_start, 9);
  const std::string exception = "\x06\x07" + address(main_start + 16);
  const std::string begun_in_speculation =
      std::string(11, '\0') + packed('\x80', '\x01', '\x04', '\x05');
  const std::vector<Hazard> hazards = {
      {"an address at the top", started + address(~Address{3}) + taken, "(code_missing)"},
      {"a Q without its address", started + "\xac\x01" + address(main_start), "(bad_packet)",
       "TRCIDR0", 0x28018ea1},
      {"a backlog", started + std::string(20'000, '\x71') + taken, "(bad_packet)"},
      {"speculation from before the start", packed('\0', '\x05') + begun_in_speculation + exception,
       "(overflow)"},
      {"an empty return stack", start_of_trace + trace_on(main_start + 20, 9) + taken + exception,
       "(bad_packet)", "TRCCONFIGR", context_ids | 1 << 12}};
  const std::string before = start_of_trace + one_run(7);
  const std::string after = start_of_trace + one_run(8);
  for (const Hazard& hazard : hazards) {
    const ArmSnapshot snapshot(fmt::format("{}{}{}", before, hazard.packets, after));
    snapshot.set_register(hazard.register_name, hazard.value);
    EXPECT_EQ(snapshot.output_of("hwtrace flow . --tid 7,8 --fields tid,ip"),
              rows_of_run("7\t") + rows_of_run("8\t"))
        << hazard.what;
    EXPECT_THAT(snapshot.run("hwtrace flow .").err, HasSubstr(hazard.gap)) << hazard.what;
  }
}

TEST(CoreSight, AWalkThatMeetsNoBranchIsAGap) {
  const ArmSnapshot snapshot(start_of_trace + trace_on(main_start + 0x100, 9) + taken + one_run(7));
  snapshot.output_of("truncate -s 2M code.bin");
  const Outcome flow = snapshot.run("hwtrace flow . --fields tid,ip");
  EXPECT_EQ(flow.out, rows_of_run("7\t"));
  EXPECT_THAT(lines_of(flow.err), testing::ElementsAre(HasSubstr("1 gap (endless_loop)")));
}

TEST(CoreSight, IniFilesAreReadAsPeopleTypeThem) {
  const ArmSnapshot snapshot(start_of_trace + one_run(7), "source_data");
  snapshot.output_of(R"(sed -i 's/^name=/NAME = /; s/^/  /; s/$/ # a note\r/' *.ini)");
  EXPECT_EQ(snapshot.output_of("hwtrace flow snapshot.ini --strict --fields ip"), rows_of_run(""));
  EXPECT_THAT(snapshot.run("sed -i 's/= ETB/= other/' trace.ini; hwtrace flow .").err,
              HasSubstr("no buffer of that name"));
}

TraceFormat two_arm_cores() {
  TraceFormat format{.per_cpu = true, .config = 1 << 14};
  for (const std::uint64_t cpu : {0, 1}) {
    format.coresight_units.push_back({recording::perf::etm4_magic, cpu, 7, context_ids,
                                      0x10 + 2 * cpu, 0x28000ea1, 0x4100f433, 0x488, 0, 0xcc});
  }
  return format;
}

TEST(CoreSight, CoresThatShareABufferEachRunTheirOwnCode) {
  const std::string short_loop = packed(0xd503201fU, 0x17ffffffU);  // nop; b .-4
  const std::string long_loop = packed(0xd503201fU, 0xd503201fU, 0x17fffffeU);
  Stage stage(two_arm_cores());
  stage.add({7, 7}, sideband::Code{main_start, {short_loop.begin(), short_loop.end()}, "//anon"});
  stage.add({8, 8}, sideband::Code{main_start, {long_loop.begin(), long_loop.end()}, "//anon"});
  stage.write_trace(0, text_bytes(framed(0x10, start_of_trace + trace_on(main_start, 7) + taken) +
                                  framed(0x12, start_of_trace + trace_on(main_start, 8) + taken) +
                                  framed(0x10, taken) + framed(0x12, taken)));
  stage.finish();
  EXPECT_EQ(stage.output_of("hwtrace flow t.data --strict --tid 7 --fields ip | xargs"),
            "1000 1004 1000 1004\n");
  EXPECT_EQ(stage.output_of("hwtrace flow t.data --strict --tid 8 --fields ip | xargs"),
            "1000 1004 1008 1000 1004 1008\n");
}

TEST(CoreSight, PerfDataGoesByTraceIdAndContextId) {
  Stage stage(two_arm_cores());
  stage.add({7, 7}, sideband::Name{"first", true});
  stage.add({7, 7}, sideband::Code{main_start, {code.begin(), code.end()}, "//anon"});
  stage.add({7, 8}, sideband::Fork{7, 7});
  stage.add({7, 7}, sideband::HardwareId{0x33}, 1);
  stage.write_trace(0, text_bytes(framed(0x10, start_of_trace + one_run(7)) +
                                  framed(0x33, start_of_trace + one_run(8))));
  stage.finish();
  EXPECT_EQ(
      stage.output_of("hwtrace flow t.data --strict --fields cpu,pid,tid,comm,ip | sort -s -k1,1"),
      rows_of_run("0\t7\t7\tfirst\t") + rows_of_run("1\t7\t8\tfirst\t"));
}

}  // namespace
}  // namespace hwtrace::test
