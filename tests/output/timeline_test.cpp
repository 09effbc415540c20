#include <gmock/gmock.h>

#include "support/perfetto.h"

namespace hwtrace::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class FullTimeline : public testing::Test {
 protected:
  void SetUp() override {
    viewer_ = perfetto_viewer(workspace).value_or("");
    if (viewer_.empty()) GTEST_SKIP() << "needs micromamba";
  }

  std::vector<std::string> query(const std::string& sql) const {
    return query_perfetto(workspace, viewer_, "t.pftrace", sql);
  }

  Workspace workspace;

 private:
  std::string viewer_;
};

TEST_F(FullTimeline, HasEachCallWithItsDepthDurationAndLine) {
  build_and_record(workspace, "gcc -O0 -g", "analysis/programs/requests.c");
  workspace.output_of("hwtrace timeline -o t.pftrace");
  EXPECT_EQ(query("select name || ' ' || depth || ' ' || dur from slice where name in ('main', "
                  "'handle', 'parse', 'reply', 'slow_path') order by id"),
            lines_of(workspace.output_of("hwtrace calls --function main --module program --fields "
                                         "symbol,depth,duration | tr '\\t' ' '")));
  EXPECT_THAT(query("select name || ' ' || (dur > 299e6) from slice where parent_id in (select id "
                    "from slice where name like '%clock_nanosleep')"
                    " union all select display_value from slice join args using (arg_set_id) where "
                    "name = 'slow_path' and key like '%file%'"),
              ElementsAre("[system call] 1", testing::EndsWith("/requests.c")));
}

TEST_F(FullTimeline, HasATrackForEachProcessThreadAndCoroutine) {
  build_and_record(workspace, "gcc -O2", "analysis/programs/stacks.c");
  workspace.output_of("hwtrace timeline -o t.pftrace");
  auto expected = lines_of(workspace.output_of(
      "hwtrace calls --fields pid,tid,symbol | grep -E 'in_(child|thread)' | tr '\\t' ' ' | sort"));
  ASSERT_EQ(expected.size(), 3U);
  expected.emplace_back("3 coroutines");
  EXPECT_THAT(query("select pid || ' ' || tid || ' ' || slice.name from slice join thread_track on "
                    "track_id = thread_track.id"
                    " join thread using (utid) join process using (upid) where slice.name in "
                    "('in_child', 'in_thread')"
                    " union all select count(distinct track_id) || ' coroutines' from slice where "
                    "name in ('shallow', 'deep', 'short_lived')"),
              testing::UnorderedElementsAreArray(expected));
}

TEST_F(FullTimeline, TenMillionCallsFitTheViewerAndItSaysWhatWasDropped) {
  workspace.write(
      "leaf.c", "void leaf(void) {} int main(void) { for (int i = 0; i < 10000000; ++i) leaf(); }");
  workspace.output_of("gcc -O0 leaf.c && hwtrace record --source soft -- ./a.out");
  const Outcome fitted = workspace.run("hwtrace timeline -o t.pftrace --max-size 1M");
  EXPECT_THAT(fitted.err,
              testing::ContainsRegex("dropped the (9,9|10,0)[0-9,]+ shortest.*--time FROM..TO"));
  EXPECT_LE(std::filesystem::file_size(workspace.path("t.pftrace")), 1U << 20);
  EXPECT_THAT(query("select name from slice where name = 'main'"), ElementsAre("main"));

  EXPECT_THAT(workspace.run("hwtrace timeline -o t.pftrace --depth 3").err,
              HasSubstr("left out 10,00"));
  EXPECT_THAT(query("select max(depth) || '' from slice"), ElementsAre("3"));
}

TEST_F(FullTimeline, MarksATrigger) {
  build_and_record(workspace, "gcc -O0", "analysis/programs/requests.c",
                   "--ring 16K --snapshot-at slow_path");
  workspace.output_of("hwtrace timeline -o t.pftrace");
  EXPECT_THAT(query("select name from slice where name like 'snapshot%'"),
              ElementsAre(HasSubstr("--snapshot-at")));
}

}  // namespace
}  // namespace hwtrace::test
