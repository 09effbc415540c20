// Files that other tools wrote, against what those tools and their own decoders say of them.

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <cinttypes>
#include <nlohmann/json.hpp>

#include "support/workspace.h"

namespace hwtrace::test {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;
using testing::AllOf;
using testing::ContainsRegex;
using testing::HasSubstr;
using Counts = std::map<std::string, std::uint64_t>;

json json_in(const fs::path& path) { return json::parse(read_file(path)); }

class Corpus : public testing::Test, public Workspace {
 protected:
  void SetUp() override { SKIP_WITHOUT_CORPUS(); }

  static std::vector<fs::path> entries(const std::string& folder, const std::string& extension) {
    std::vector<fs::path> found;
    for (const auto& entry : fs::directory_iterator(corpus_dir() / folder)) {
      if (entry.path().extension() == extension) found.push_back(entry.path());
    }
    EXPECT_FALSE(found.empty());
    return found;
  }

  static json expected_for(fs::path file) {
    return json_in(file.replace_extension(".expected.json"));
  }

  static std::string on(const std::string& command, const fs::path& file) {
    return fmt::format("hwtrace {} {}", command, shell_quoted(file.string()));
  }

  std::vector<json> info(const fs::path& file) const {
    std::vector<json> rows;
    for (const std::string& line : lines_of(output_of(on("info --format json", file))))
      rows.push_back(json::parse(line));
    return rows;
  }

  Counts tally(const std::string& script) const {
    Counts counts;
    for (const std::string& line : lines_of(
             output_of(script + R"( | awk '{n[$0]++} END {for (k in n) print k "|" n[k]}')"))) {
      counts[split(line, '|')[0]] = std::stoull(split(line, '|')[1]);
    }
    return counts;
  }
};

TEST_F(Corpus, EveryPerfFileGivesItsRecordsAndHeader) {
  for (const char* folder : {"perf/intel_pt", "perf/cs_etm", "perf/plain"}) {
    for (const fs::path& file : entries(folder, ".data")) {
      SCOPED_TRACE(file);
      const json expected = expected_for(file);
      Counts wanted = expected["records"], found;
      if (wanted.contains("COMPRESSED")) {
        wanted = expected["perf_6.1"]["report_D_records"].get<Counts>();
        wanted.erase("TOTAL");
      }
      const std::vector<json> rows = info(file);
      for (const json& row : rows) {
        if (row["type"] == "records") found[row["name"]] = row["count"];
      }
      EXPECT_EQ(found, wanted);
      const json header = expected.value("header", json::object());
      EXPECT_EQ(rows[0].value("kernel", ""),
                header.value("osrelease", rows[0].value("kernel", "")));
      if (wanted.contains("AUXTRACE")) continue;
      const Outcome flow = run(on("flow", file));
      EXPECT_EQ(flow.status, 1);
      EXPECT_THAT(flow.err, AllOf(HasSubstr("has no trace"), HasSubstr("hwtrace record")));
    }
  }
}

TEST_F(Corpus, IntelPtFromPerfGivesItsPacketsAndNamesMissingCode) {
  for (const fs::path& file : entries("perf/intel_pt", ".data")) {
    SCOPED_TRACE(file);
    Counts wanted;
    const json expected = expected_for(file);
    for (const json& buffer : expected["aux_buffers"]) {
      for (const auto& [kind, count] : buffer["packets"].get<Counts>()) {
        wanted[fmt::format("{}\t{}", buffer["cpu"].get<int>(), kind)] += count;
      }
    }
    EXPECT_EQ(tally(on("packets --fields cpu,kind - <", file)), wanted);
    EXPECT_THAT(run(on("flow", file)).err,
                AllOf(ContainsRegex("ffffffff[0-9a-f]{8}: .*--elf VMLINUX"),
                      ContainsRegex("7f[0-9a-f]{10}: /lib64/ld-2.23.so was not found.*--sysroot")));
  }
}

// perf reports missing code with the thread and time at which the trace ran into it.
TEST_F(Corpus, IntelPtFromPerfHasPerfsThreadsAndTimes) {
  const fs::path file = corpus_dir() / "perf/intel_pt/intel_pt-4.14.data";
  const Counts ours =
      tally("{ " + on("flow --events --fields time,cpu,tid,ip", file) + " || true; }");
  std::size_t compared = 0;
  for (const std::string& line :
       lines_of(output_of("perf script --ns --itrace=e -F ip -i " + shell_quoted(file.string())))) {
    std::uint64_t seconds = 0, nanoseconds = 0, ip = 0;
    int cpu = 0, tid = 0;
    if (std::sscanf(line.c_str(),
                    " instruction trace error type 1 time %" SCNu64 ".%" SCNu64
                    " cpu %d pid %*d tid %d ip %" SCNx64,
                    &seconds, &nanoseconds, &cpu, &tid, &ip) != 5) {
      continue;
    }
    // perf has sometimes read an MTC or two ahead when it finds the code missing.
    const auto seen = [&](std::uint64_t earlier) {
      return ours.contains(fmt::format(
          "{}\t{}\t{}\t{:x}", seconds * 1'000'000'000 + nanoseconds - earlier, cpu, tid, ip));
    };
    EXPECT_TRUE(seen(0) || seen(333) || seen(334) || seen(666) || seen(667)) << line;
    ++compared;
  }
  EXPECT_GT(compared, 100);
}

TEST_F(Corpus, CoreSightFromPerfGivesOpenCsdsPackets) {
  for (const fs::path& file : entries("perf/cs_etm", ".data")) {
    SCOPED_TRACE(file);
    Counts wanted;
    for (const json& buffer : expected_for(file).value("aux_buffers", json::array())) {
      for (const auto& [id, packets] : buffer["packets_by_trace_id"].items()) {
        for (const auto& [kind, count] : packets.get<Counts>())
          wanted[kind + "\tid=" + id.substr(2)] += count;
      }
    }
    if (wanted.empty()) continue;
    Counts found = tally(on("packets --fields kind,payload", file) + " | cut -d' ' -f1");
    // The reference took each buffer as one block with its padding, and not run by run.
    for (Counts* counts : {&wanted, &found}) {
      std::erase_if(*counts, [](const auto& entry) {
        return entry.first.starts_with("I_INCOMPLETE_EOT") || entry.first.starts_with("lost");
      });
    }
    EXPECT_EQ(found, wanted);
    EXPECT_THAT(run(on("flow", file)).err, ContainsRegex("code_missing.* [0-9a-f]+: .*--elf"));
  }
}

TEST_F(Corpus, RawAndSimplePtBuffersGiveTheirPackets) {
  for (const char* name : {"pt-raw/skylake-x-timing/trace.pt", "pt-raw/user-noretcomp/trace.pt",
                           "simple-pt/alderlake/ptout.0"}) {
    const fs::path file = corpus_dir() / name;
    EXPECT_EQ(tally(on("packets --fields kind", file)),
              json_in(file.parent_path() / "expected.json")["packets"].get<Counts>())
        << name;
  }
}

TEST_F(Corpus, RawTimesAreLibipts) {
  const fs::path folder = corpus_dir() / "pt-raw/skylake-x-timing";
  const json time = json_in(folder / "expected.json")["time"];
  const std::string rows =
      output_of(on("packets --cpu 6/85/4 --mtc-period 3 --nominal-ratio 37 --tsc-ctc-numerator 308 "
                   "--tsc-ctc-denominator 2 --fields offset,kind,time",
                   folder / "trace.pt"));
  EXPECT_THAT(rows, HasSubstr(fmt::format("\ttsc\t{}\n", time["first_tsc"].get<std::uint64_t>())));
  EXPECT_THAT(rows, HasSubstr(fmt::format("\n{:x}\tmtc\t{}\n", time["last_mtc_offset"].get<int>(),
                                          time["tsc_at_last_mtc"].get<std::uint64_t>())));
  EXPECT_THAT(run(on("flow", folder / "trace.pt")).err, ContainsRegex("401000: .*--elf FILE"));
}

TEST_F(Corpus, SimplePtSidebandNamesTheCpuTheProcessAndItsMissingProgram) {
  const fs::path folder = corpus_dir() / "simple-pt/alderlake";
  for (const char* name : {"", "ptout", "ptout.0", "ptout.cpuid", "ptout.sideband", "ptout.maps"}) {
    const std::vector<json> rows = info(folder / name);
    EXPECT_EQ(rows[0]["cpu"], "6/151/2");
    EXPECT_EQ(rows[0]["trace_bytes"], 2097152);
    EXPECT_EQ(rows[2]["pid"], 198942);
  }
  EXPECT_THAT(run(on("coverage", folder)).err,
              ContainsRegex("56124be9[0-9a-f]{4}: /home/user/Documents/poc/b was not found"));
}

TEST_F(Corpus, SidebandWithoutATraceSaysSo) {
  for (const char* name : {"simple-pt/skylake-metadata", "simple-pt/skylake-metadata/ptout.cpuid",
                           "pt-raw/skylake-x-timing/primary.sideband.pevent",
                           "pt-raw/skylake-x-timing/secondary.sideband.pevent"}) {
    const Outcome outcome = run(on("info", corpus_dir() / name));
    EXPECT_EQ(outcome.status, 0);
    EXPECT_THAT(outcome.err, AllOf(HasSubstr("has no trace"), HasSubstr("hwtrace record")));
  }
}

TEST_F(Corpus, CoreSightSnapshotsGiveTheListersInstructions) {
  for (const fs::path& folder : entries("coresight", "")) {
    SCOPED_TRACE(folder);
    // By trace id, which in these snapshots is the order of the streams too.
    const std::string ranges = output_of(fmt::format(
        R"(trc_pkt_lister -ss_dir {} -decode -logstdout | sed -n 's/.*ID:\([0-9a-f]*\);.*exec range=0x\([0-9a-f]*\):\[0x\([0-9a-f]*\)\] num_i(\([0-9]*\)) last_sz(\(.\)).*/\1 \2 \3 \4 \5/p' | sort -s -k1,1)",
        shell_quoted(folder.string())));
    const std::vector<std::string> ours = lines_of(output_of(on("flow --fields ip", folder)));
    std::size_t next = 0;
    for (const std::string& line : lines_of(ranges)) {
      const std::vector<std::string> range = split(line, ' ');
      const std::size_t count = std::stoull(range[3]);
      if (count == 0) continue;
      ASSERT_LE(next + count, ours.size());
      ASSERT_EQ(ours[next], range[1]) << line;
      next += count;
      ASSERT_EQ(ours[next - 1],
                fmt::format("{:x}", std::stoull(range[2], nullptr, 16) - std::stoull(range[4])))
          << line;
    }
    EXPECT_EQ(next, ours.size());
    EXPECT_GT(next, 10000);
    EXPECT_EQ(output_of(on("flow --fields ip --threads 1", folder)),
              output_of(on("flow --fields ip --threads 4", folder)));
  }
}

TEST_F(Corpus, EveryCommandWorksOnCoreSight) {
  for (const char* command :
       {"info", "packets", "calls", "history", "profile", "profile --format folded", "coverage",
        "coverage --format edges", "flow --branches --fields ip,target,kind,asm"}) {
    EXPECT_NE(output_of(on(command, corpus_dir() / "coresight/tc2-ptm-rstk-t32")), "") << command;
  }
  for (const char* command : {"timeline -o out", "report -o out"}) {
    output_of(on(command, corpus_dir() / "coresight/juno_r1_1") + " && test -s out && rm out");
  }
}

}  // namespace
}  // namespace hwtrace::test
