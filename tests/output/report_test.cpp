#include <gmock/gmock.h>
#include <unistd.h>

#include "support/answers.h"

namespace hwtrace::test {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;

std::string seen_in_browser(const Workspace& workspace) {
  return workspace.output_of(
      "hwtrace report -o report.html && (cat report.html; echo '<script>'; cat " +
      test_file("output/report_driver.js") +
      "; echo '</script>') >driven.html && chromium --headless --disable-gpu --disable-quic "
      "--no-first-run "
      "--disable-background-networking --disable-component-update --disable-sync "
      "--user-data-dir=$PWD/browser " +
      (::geteuid() == 0 ? "--no-sandbox " : "") +
      "--window-size=1400,900 --dump-dom file://$PWD/driven.html | sed -n '/<pre "
      "id=\"seen\">/,$p'");
}

TEST(FullReport, SortsSearchesZoomsAndShowsSource) {
  const Workspace workspace;
  build_and_record(workspace, "gcc -O0 -g", "output/programs/branches.c");
  const std::string seen = seen_in_browser(workspace);
  EXPECT_THAT(seen, ContainsRegex("row often\\|program\\|[^\n]*\\|900\\|[^\n]*\nrow "
                                  "seldom[^\n]*\\|100\\|[^\n]*\nrow depth[^\n]*\\|6\\|"));
  EXPECT_THAT(seen, HasSubstr("zoomed main 100%\n"));
  EXPECT_THAT(seen, HasSubstr("frame often\n"));
  EXPECT_THAT(seen, HasSubstr("histogram 900\ncaller main|900\n"));
  EXPECT_THAT(seen, ContainsRegex("source 900\\|2,700\\|[0-9]+\\|  sink \\+= 1;"));
  EXPECT_THAT(seen, ContainsRegex("source 0\\|\\|[0-9]+\\|  sink = 0;"));
  EXPECT_THAT(read_file(workspace.path("report.html")),
              Not(ContainsRegex("(src|href)=|https?://")));
}

const std::string hostile_name = "</script><script>alert(1)</script>;one\ttwo\nthree\x1b[31m";
const std::string hostile_name_as_text =
    R"name(</script><script>alert(1)</script>;one\ttwo\nthree\x1b[31m)name";

// The name is a function's, and without its slashes the program's, its source's and the thread's.
void record_hostile_names(const Workspace& workspace) {
  const std::string file = shell_quoted("<script>;\t\n\x1b[1m-program");
  workspace.output_of("mkdir " + file + ".d && cp " + test_file("output/programs/branches.c") +
                      " " + file + ".d && gcc -O0 -g " + file +
                      ".d/branches.c -o plain && objcopy --redefine-sym " +
                      shell_quoted("often=" + hostile_name) + " plain " + file +
                      " && hwtrace record --source soft -- ./" + file);
}

TEST(HostileNames, StayTextInEveryOutput) {
  const Workspace workspace;
  record_hostile_names(workspace);
  const auto output_of = [&](const std::string& command) {
    const Outcome outcome = workspace.run("hwtrace " + command);
    EXPECT_EQ(outcome.status, 0) << command << outcome.err;
    for (const char* raw : {"\x1b", "one\t", "two\n", ";\t\n"})
      EXPECT_EQ((outcome.out + outcome.err).find(raw), std::string::npos) << command;
    return outcome.out;
  };
  for (const std::string& command : std::vector<std::string>{
           "flow --source", "calls --lines", "history --calls 9999", "profile",
           "profile --by instructions --format tsv", "latency " + shell_quoted(hostile_name)}) {
    EXPECT_NE(output_of(command).find(hostile_name_as_text), std::string::npos) << command;
  }
  for (const std::string command :
       {"coverage", "coverage --format lcov", "coverage --format drcov | head -5",
        "profile --format autofdo", "calls --format json", "flow --format json", "report"}) {
    output_of(command);
  }
  for (const auto& [command, columns] : {std::pair("flow --branches --format tsv", 14),
                                         {"calls --format tsv", 9},
                                         {"coverage --format edges", 5}}) {
    EXPECT_EQ(output_of(command + std::string(" | awk -F'\\t' '{print NF}' | sort -u")),
              std::to_string(columns) + "\n");
  }
  for (const Row& row : rows_of(output_of("calls --fields depth,stack")))
    ASSERT_EQ(split(row[1], ';').size(), std::stoul(row[0]) + 1);
  EXPECT_THAT(
      output_of("profile --format folded"),
      HasSubstr(R"name(;main;</script><script>alert(1)</script>\x3bone\ttwo\nthree\x1b[31m )name"));
  EXPECT_THAT(output_of("calls --format json --fields symbol"),
              HasSubstr(R"(\u003c/script>;one\u0009two\u000athree\u001b[31m"})"));
}

TEST(FullReport, ShowsHostileNamesAsText) {
  const Workspace workspace;
  record_hostile_names(workspace);
  const std::string seen = seen_in_browser(workspace);
  EXPECT_THAT(
      seen,
      HasSubstr(
          R"name(row &lt;/script&gt;&lt;script&gt;alert(1)&lt;/script&gt;;one\ttwo\nthree\x1b[31m|)name"));
  EXPECT_THAT(seen, HasSubstr("scripts 3\ntitle ./&lt;script&gt;"));
}

}  // namespace
}  // namespace hwtrace::test
