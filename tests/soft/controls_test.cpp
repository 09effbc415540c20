#include <fmt/core.h>

#include <algorithm>
#include <functional>

#include "soft/harness.h"

namespace hwtrace::test {
namespace {

struct Function {
  std::uint64_t start = 0;
  std::uint64_t size = 0;

  bool holds(std::uint64_t address) const { return address - start < size; }
};

// Each expectation is the unfiltered flow, cut down by the rule of the control.
class Controls : public TracingTest, public testing::WithParamInterface<const char*> {
 protected:
  void SetUp() override {
    build("phases");
    whole_ = record_unchanged("--source soft", "./phases").at(0);
  }

  Function function(const std::string& name) const {
    const auto words =
        split(workspace_.output_of(fmt::format("nm -S phases | grep ' {}$'", name)), ' ');
    return {std::stoull(words.at(0), nullptr, 16), std::stoull(words.at(1), nullptr, 16)};
  }

  void expect_part(const std::string& options, const std::function<bool(std::uint64_t)>& traced) {
    Flow part;
    std::ranges::copy_if(whole_, std::back_inserter(part), traced);
    ASSERT_FALSE(part.empty());
    ASSERT_LT(part.size(), whole_.size());
    for (const char* returns : {"", "--psb-period 0"}) {  // soft matches them in two ways
      const auto all = fmt::format("--source {} {} {}", GetParam(), options, returns);
      EXPECT_TRUE(same_flows(record_unchanged(all, "./phases"), {part})) << all;
      EXPECT_TRUE(same_flows(flows_by_perf(), {part})) << "perf, " << all;
    }
  }

  // Traced from each `begin` up to the next `finish`.
  std::function<bool(std::uint64_t)> between_triggers() const {
    return [start = function("begin").start, stop = function("finish").start, on = false](
               std::uint64_t ip) mutable { return on = ip == start || (on && ip != stop); };
  }

  Flow whole_;
};

TEST_P(Controls, Filters) {
  const Function middle = function("middle");
  const Function compare = function("compare");
  expect_part("--filter middle", [&](auto ip) { return middle.holds(ip); });
  expect_part("--filter middle --filter compare --timing cycles",
              [&](auto ip) { return middle.holds(ip) || compare.holds(ip); });
}

TEST_P(Controls, FilterThatCutsThroughAFunction) {
  const Function middle = function("middle");
  Flow inside;
  std::ranges::copy_if(whole_, std::back_inserter(inside),
                       [&](auto ip) { return middle.holds(ip); });
  std::ranges::sort(inside);
  inside.erase(std::unique(inside.begin(), inside.end()), inside.end());
  for (const std::size_t cut : {3U, 6U}) {
    const std::uint64_t first = inside[cut];
    const std::uint64_t last = inside[inside.size() - cut - 3] - 1;
    expect_part(fmt::format("--filter {:#x}-{:#x}", first, last),
                [&](auto ip) { return ip >= first && ip <= last; });
  }
}

TEST_P(Controls, StartAndStop) {
  const std::uint64_t begin = function("begin").start;
  const std::uint64_t finish = function("finish").start;
  bool seen = false;
  expect_part("--start-at begin", [&](auto ip) { return seen |= ip == begin; });
  seen = false;
  expect_part("--stop-at finish", [&](auto ip) { return !(seen |= ip == finish); });
  expect_part("--start-at begin --stop-at finish", between_triggers());
  seen = false;
  const std::uint64_t called_indirectly = function("compare").start;
  expect_part("--stop-at compare", [&](auto ip) { return !(seen |= ip == called_indirectly); });
}

TEST_P(Controls, StartAndStopWithFilter) {
  const Function helper = function("helper");
  const auto between = between_triggers();
  expect_part("--start-at begin --stop-at finish --filter helper",
              [&](auto ip) { return between(ip) && helper.holds(ip); });
}

TEST_P(Controls, StopIn) {
  const Function compare = function("compare");
  bool ended = false;
  expect_part("--stop-in compare", [&](auto ip) { return !(ended |= compare.holds(ip)); });
}

TEST_P(Controls, TriggersFireOnALateThread) {
  const std::string source = fmt::format("--source {}", GetParam());
  const Flow worker = record_unchanged("--source soft", "./phases thread").at(0);
  Flow part;
  std::ranges::copy_if(worker, std::back_inserter(part), between_triggers());
  EXPECT_TRUE(same_flows(
      record_unchanged(source + " --start-at begin --stop-at finish", "./phases thread"), {part}));
}

TEST_P(Controls, RingKeepsTheEnd) {
  const Flow kept =
      record_unchanged(fmt::format("--source {} --ring 4K", GetParam()), "./phases").at(0);
  ASSERT_LE(kept.size(), whole_.size());
  EXPECT_GT(kept.size(), 100U);
  EXPECT_TRUE(std::equal(kept.rbegin(), kept.rend(), whole_.rbegin()));
}

TEST_P(Controls, SnapshotEndsAtItsPlace) {
  const Flow kept =
      record_unchanged(fmt::format("--source {} --ring 1M --snapshot-at finish", GetParam()),
                       "./phases")
          .at(0);
  const auto last = std::find(whole_.rbegin(), whole_.rend(), function("finish").start);
  EXPECT_TRUE(same_flows({kept}, {Flow(whole_.begin(), last.base() - 1)}));
}

std::string source_name(const testing::TestParamInfo<const char*>& info) { return info.param; }
INSTANTIATE_TEST_SUITE_P(Quick, Controls, testing::Values("soft"), source_name);
INSTANTIATE_TEST_SUITE_P(Full, Controls, testing::Values("step"), source_name);

class SoftControls : public TracingTest {};

TEST_F(SoftControls, FilterInALibraryThatIsLoadedLater) {
  build("plugin", "-shared -fPIC -DFIRST && mv plugin first.so");
  build("plugin", "-shared -fPIC && mv plugin second.so");
  build("plugins", "");
  const std::string list = "hwtrace flow --strict --fields module,symbol,ip";
  record("--source soft", "./plugins");
  const std::string expected = workspace_.output_of(list + " | grep -P 'second.so\\tcompute'");
  record("--source soft --filter compute@second.so", "./plugins");
  EXPECT_EQ(workspace_.output_of(list), expected);
}

TEST_F(SoftControls, OnlyASlowCallMakesASnapshot) {
  build("one_slow_call");
  for (const char* filter : {"", "--filter handle --filter slow_path --filter afterwards"}) {
    record(fmt::format("--source soft --snapshot-at handle --slower-than 900ms {}", filter),
           "./one_slow_call");
    EXPECT_EQ(workspace_.output_of("hwtrace flow --strict --fields symbol | grep -E "
                                   "'^(handle|slow_path|afterwards)$' | uniq | tail -3"),
              "handle\nslow_path\nhandle\n")
        << filter;
  }
}

TEST_F(SoftControls, OnlyThreadsOfOneName) {
  record("--source soft --comm cat", "/bin/sh -c '/bin/true; /bin/cat /dev/null'");
  EXPECT_EQ(workspace_.output_of("hwtrace flow --strict --fields comm | sort -u"), "cat\n");
}

}  // namespace
}  // namespace hwtrace::test
