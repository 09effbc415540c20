#include <fmt/core.h>
#include <gmock/gmock.h>

#include <map>
#include <numeric>
#include <set>

#include "base/bytes.h"
#include "support/answers.h"

namespace hwtrace::test {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;

class Exports : public testing::Test {
 protected:
  Exports() { build_and_record(workspace, "gcc -O0 -g", "output/programs/branches.c"); }

  std::string output_of(const std::string& script) const { return workspace.output_of(script); }
  std::string line_of(const std::string& comment) const {
    return lines_of(output_of("grep -n '// " + comment + "$' " +
                              test_file("output/programs/branches.c") + " | cut -d: -f1"))[0];
  }
  std::string instructions_in(const std::string& symbol) const {
    return lines_of(output_of("hwtrace flow --fields symbol | grep -cx " + symbol))[0];
  }

  Workspace workspace;
};
using FullExports = Exports;

TEST_F(Exports, ProfilesCountWhatTheFlowHolds) {
  const std::string all = output_of("hwtrace flow --fields ip | wc -l");
  EXPECT_EQ(output_of("hwtrace profile --format folded | awk '{n += $NF} END {print n}'"), all);
  for (const std::string by : {"time", "instructions"}) {
    const std::string table = "hwtrace profile --by " + by + " --fields ";
    EXPECT_EQ(output_of(table + "instructions | awk '{n += $1} END {print n}'"), all);
    const std::string rows = output_of(table + "symbol,calls,instructions --module program");
    EXPECT_THAT(rows, HasSubstr("often\t900\t" + instructions_in("often") + "\n"));
    EXPECT_THAT(rows, HasSubstr("depth\t6\t" + instructions_in("depth") + "\n"));
  }
  EXPECT_THAT(output_of("hwtrace profile --fields symbol,total_instructions"),
              HasSubstr("\ndepth\t" + instructions_in("depth") + "\n"));
}

TEST_F(Exports, EdgesAreEqualInEveryRunWhereverTheProgramIsLoaded) {
  const std::string edges = "hwtrace coverage --format edges --module program";
  const std::string first = output_of(edges);
  EXPECT_THAT(first, HasSubstr("\t900\t"));
  std::set<std::string> addresses;
  for (int run = 0; run < 20; ++run) {
    addresses.insert(
        output_of("hwtrace record --source soft -- ./program && hwtrace flow --branches --fields "
                  "ip | head -1"));
    EXPECT_EQ(output_of(edges + (run % 2 == 0 ? "" : " --no-memo")), first);
  }
  EXPECT_TRUE(addresses.size() > 1 ||
              output_of("cat /proc/sys/kernel/randomize_va_space") == "0\n");
}

TEST_F(Exports, LcovHasGcovsLinesAndFunctionCounts) {
  const std::string source = test_file("output/programs/branches.c");
  output_of("hwtrace coverage --format lcov -o run.info && gcc -O0 --coverage " + source +
            " -o counted && ./counted");
  std::map<std::string, std::string> ours;
  for (const std::string& line : lines_of(output_of("sed -n 's/^DA://p' run.info")))
    ours[split(line, ',')[0]] = split(line, ',')[1];

  // Labels and closing braces are no statements: they have code only with --coverage.
  const auto statements = rows_of(output_of(
      R"(gcov -t counted-branches.gcda | awk -F: '$1 !~ /-/ && $3 !~ /^ *(}|case .*|default)$/ {print $2+0 "\t" $1+0}')"));
  ASSERT_GT(statements.size(), 20U);
  for (const Row& row : statements) EXPECT_EQ(ours[row[0]], row[1]) << "line " << row[0];
  EXPECT_EQ(
      output_of("sed -n 's/^FNDA://p' run.info | sort"),
      output_of(R"(gcov -tb counted-branches.gcda | awk '/^function/ {print $4 "," $2}' | sort)"));
  EXPECT_THAT(
      read_file(workspace.path("run.info")),
      HasSubstr(fmt::format("BRDA:{0},0,0,900\nBRDA:{0},0,1,100\n", line_of("the branch"))));
}

TEST_F(Exports, DrcovBlocksAreTheInstructionsThatRanAndBeginWhereObjdumpHasOne) {
  const std::string file = output_of("hwtrace coverage --format drcov --module program");
  ASSERT_THAT(
      file, ContainsRegex("^DRCOV VERSION: 2\n.*count 1\n.*  0, 0x0+, [^\n]*/program\nBB Table: "));
  const std::size_t count = std::stoul(file.substr(file.find("BB Table: ") + 10));
  const std::string table = file.substr(file.find(" bbs\n") + 5);
  ASSERT_EQ(table.size(), 8 * count);

  std::map<Address, std::string> listing;
  for (
      const Row& row : rows_of(output_of(
          R"(objdump -d --no-show-raw-insn program | awk '/>:$/ {f = $2} /^ +[0-9a-f]+:/ {print $1 "\t" f}')"))) {
    listing[std::stoull(row[0], nullptr, 16)] = row[1];
  }
  std::map<Address, std::string> covered;
  for (std::size_t at = 0; at < table.size(); at += 8) {
    const Address start = load<std::uint32_t>(&table[at]);
    EXPECT_TRUE(listing.contains(start));
    covered.insert(listing.lower_bound(start),
                   listing.lower_bound(start + load<std::uint16_t>(&table[at + 4])));
  }
  EXPECT_EQ(std::to_string(covered.size()) + "\n",
            output_of("hwtrace flow --fields ip,module | grep '/program$' | sort -u | wc -l"));
  EXPECT_THAT(covered, testing::Each(testing::Pair(testing::_, testing::Ne("<never>:"))));
}

TEST_F(Exports, AnAflMapHoldsEachEdgesCount) {
  const std::string map = output_of("hwtrace coverage --format afl --module program");
  ASSERT_EQ(map.size(), 65536U);
  const Bytes counters = text_bytes(map);
  EXPECT_EQ(std::to_string(std::accumulate(counters.begin(), counters.end(), 0)) + "\n",
            output_of("hwtrace coverage --module program --fields count | awk '{n += $1 < 255 ? $1 "
                      ": 255} END {print n}'"));
}

TEST_F(FullExports, FlamegraphReadsFoldedStacks) {
  const std::string svg = output_of(
      "hwtrace profile --format folded | perl /usr/share/perl5/Devel/NYTProf/flamegraph.pl | tr -d "
      ",");
  EXPECT_THAT(svg, HasSubstr("<title>often (" + instructions_in("often") + " samples"));
}

TEST_F(FullExports, PprofReadsTheProfile) {
  const std::string top =
      "hwtrace profile --format pprof -o p.pb.gz && go tool pprof -top -symbolize=none "
      "-nodefraction=0 ";
  EXPECT_THAT(output_of(top + "-sample_index=calls p.pb.gz"),
              ContainsRegex("\n +900 [^\n]* often\n"));
  EXPECT_THAT(output_of(top + "-sample_index=instructions p.pb.gz"),
              ContainsRegex("\n +" + instructions_in("seldom") + " [^\n]* seldom\n"));
  EXPECT_THAT(output_of(top + "p.pb.gz"), HasSubstr("Type: time"));
}

TEST_F(FullExports, GenhtmlReadsLcov) {
  const std::string summary = output_of(
      "hwtrace coverage --format lcov -o run.info && genhtml --branch-coverage run.info -o html");
  EXPECT_THAT(summary, HasSubstr("(4 of 5 functions)"));
  EXPECT_THAT(output_of("cat $(find html -name branches.c.gcov.html)"),
              ContainsRegex("900 : +sink \\+= 1;"));
}

TEST_F(FullExports, LlvmReadsTheSampleProfile) {
  build_and_record(workspace, "clang -O2 -g -fdebug-info-for-profiling",
                   "analysis/programs/requests.c");
  const std::string shown = output_of(
      "hwtrace profile --format autofdo -o p.prof && llvm-profdata-19 show --sample p.prof");
  EXPECT_THAT(shown, ContainsRegex("Function: handle: [0-9]+, 10000, "));
  EXPECT_THAT(shown, testing::AllOf(HasSubstr(": 9999, calls: reply:9999"),
                                    HasSubstr(": 1, calls: slow_path:1"),
                                    HasSubstr("inlined callee: checksum")));
}

TEST_F(FullExports, BoltGetsBothWaysOfABranch) {
  build_and_record(workspace, "gcc -O0 -Wl,--emit-relocs", "output/programs/branches.c");
  EXPECT_THAT(output_of("hwtrace profile --format bolt -o p.txt && /usr/lib/llvm-19/bin/perf2bolt "
                        "program --pa -p "
                        "p.txt -o p.fdata 2>&1"),
              ContainsRegex("mismatching disassembled function contents: 0[ \n]"));
  const std::string ways =
      R"(awk '$2 == "main" && $5 == "main" {ways[$3] = ways[$3] " " $8} END {for (at in ways) print ways[at]}' p.fdata)";
  EXPECT_THAT(lines_of(output_of(ways)), testing::Contains(" 900 100"));
}

TEST(FullOptimisation, ARealCodecRunsRightAfterAutoFdoAndBolt) {
  const Workspace workspace;
  workspace.output_of(test_file("output/optimise.sh") + " '1 1' " +
                      test_file("output/programs/images.c") + " -lm");
  const std::string checksum = workspace.output_of("./plain 3 2");
  EXPECT_EQ(workspace.output_of("./autofdo 3 2"), checksum);
  EXPECT_EQ(workspace.output_of("./bolted 3 2"), checksum);
  EXPECT_THAT(read_file(workspace.path("clang.log")), HasSubstr("to match profiling context"));
  const std::string log = read_file(workspace.path("bolt.log"));
  EXPECT_THAT(log, ContainsRegex("mismatching disassembled function contents: 0[ \n]"));
  EXPECT_THAT(log, ContainsRegex(" : taken branches \\(-[0-9.]+%\\)"));
}

}  // namespace
}  // namespace hwtrace::test
