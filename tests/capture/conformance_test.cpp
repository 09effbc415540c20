// What every source must do. The software sources run a known program; the hardware ones drive
// stand-ins for their drivers, which carry the trace that the same program gives.

#include <fmt/core.h>
#include <gmock/gmock.h>

#include "capture/rig.h"
#include "capture/system.h"

namespace hwtrace::test {
namespace {

using testing::HasSubstr;
using testing::IsEmpty;

constexpr std::size_t small_ring = 16 << 10;
constexpr std::size_t roomy_ring = 2 << 20;

class Conformance : public testing::TestWithParam<std::string> {
 protected:
  void TearDown() override {
    if (!rig.unit) return;
    EXPECT_THAT(rig.unit->violations(), IsEmpty());
    EXPECT_TRUE(rig.unit->is_released());
  }

  void expect_exactly(const std::vector<Address>& flow) {
    const DecodedFlow decoded = rig.decode();
    EXPECT_EQ(decoded.gaps, 0U);
    ASSERT_EQ(decoded.stretches.size(), 1U);
    EXPECT_EQ(decoded.stretches[0].size(), flow.size());
    EXPECT_TRUE(decoded.stretches[0] == flow);
  }

  // False if the source refuses the option, which it must do by name and before it writes a file.
  bool records_with(const char* option, bool capable) {
    if (capable) return rig.record().exit_status == 0;
    EXPECT_THAT(error_of([this] { rig.record(); }), HasSubstr(option));
    EXPECT_FALSE(std::filesystem::exists(rig.options.output));
    return false;
  }

  std::size_t packet_count(const char* kind) {
    return std::stoul(
        rig.workspace.run(fmt::format("hwtrace packets --fields kind | grep -cx {}", kind)).out);
  }

  // A driver that cannot be drained while it runs needs room for the whole trace.
  Rig rig{GetParam(), GetParam() == "simple-pt" ? roomy_ring : small_ring};
};

TEST_P(Conformance, WholeFlowArrivesThroughWrapsUntilTheTargetExits) {
  const auto open_files = [] { return capture::numbered_entries("/proc/self/fd").size(); };
  const std::size_t open_before = open_files();
  const SessionStatus status = rig.record();
  // A stand-in has descriptors of its own, and checks the source's itself.
  EXPECT_TRUE(rig.unit || open_files() == open_before);
  EXPECT_EQ(status.exit_status, 0);
  EXPECT_EQ(status.losses, 0U);
  EXPECT_GT(status.trace_size, GetParam() == "step" ? 4096 : 3 * small_ring);
  expect_exactly(rig.expected());
  EXPECT_EQ(rig.workspace.output_of("stat -c %a hwtrace.data"), "600\n");
}

TEST_P(Conformance, StockPerfDecodesTheSameInstructions) {
  rig.record();
  if (!rig.knows_mappings() || GetParam() == "qemu") {
    EXPECT_THAT(rig.workspace.output_of("perf report -D -i hwtrace.data | grep -c ' PSBEND'"),
                testing::Ne("0\n"));
    return;
  }
  const Outcome perf = rig.workspace.run(
      "perf script -i hwtrace.data --itrace=i1ie -F ip | tr -d ' ' >theirs && "
      "hwtrace flow --strict --fields ip | cmp - theirs");
  EXPECT_EQ(perf.status, 0) << perf.out;
  EXPECT_EQ(perf.err, "");
}

TEST_P(Conformance, RingKeepsTheEnd) {
  rig.options.ring_size = 4096;
  if (GetParam().starts_with("perf")) rig.options.buffer_size = 0;  // the ring is the kernel's own
  EXPECT_EQ(rig.record().snapshots, 1U);
  const DecodedFlow decoded = rig.decode();
  ASSERT_EQ(decoded.stretches.size(), 1U);
  const std::vector<Address> all = rig.expected();
  const std::size_t kept = decoded.stretches[0].size();
  EXPECT_GT(kept, 100U);
  ASSERT_LT(kept, all.size());
  expect_exactly({all.end() - static_cast<std::ptrdiff_t>(kept), all.end()});
}

TEST_P(Conformance, FilterLeavesOnlyItsRange) {
  const AddressRange leaf = rig.leaf();
  rig.options.filters = {fmt::format("{:#x}-{:#x}", leaf.first, leaf.last + 1)};
  if (GetParam() == "perf") rig.options.filters[0] += "@" + rig.workspace.path("known").string();
  if (GetParam() == "perf-cpus") {
    EXPECT_THAT(error_of([this] { rig.record(); }),
                HasSubstr("only within one file of one process"));
  } else if (records_with("--filter", rig.source.capabilities.filter)) {
    std::vector<Address> inside = rig.expected();
    std::erase_if(inside, [&](Address address) { return !leaf.contains(address); });
    expect_exactly(inside);
  }
}

TEST_P(Conformance, ReturnCompressionCanBeTurnedOff) {
  rig.options.return_compression = false;
  if (!records_with("--no-return-compression", rig.source.capabilities.no_return_compression))
    return;
  expect_exactly(rig.expected());
  EXPECT_GE(packet_count("tip"),
            static_cast<std::size_t>(std::ranges::count(rig.expected(), rig.leaf().first)));
}

TEST_P(Conformance, CyclesAreCounted) {
  rig.options.timing = Timing::cycles;
  if (!records_with("--timing cycles", rig.source.capabilities.cycles)) return;
  expect_exactly(rig.expected());
  EXPECT_GT(packet_count("cyc"), 100U);
}

TEST_P(Conformance, BranchesCanBeTurnedOff) {
  rig.options.branches = false;
  if (!records_with("--no-branches", rig.source.capabilities.no_branches)) return;
  EXPECT_GT(packet_count("psb"), 0U);
  EXPECT_EQ(packet_count("tnt.8") + packet_count("tip"), 0U);
}

std::string test_name_of(const testing::TestParamInfo<std::string>& source) {
  std::string name = source.param;
  std::ranges::replace(name, '-', '_');
  return name;
}

INSTANTIATE_TEST_SUITE_P(Sources, Conformance,
                         testing::Values("step", "soft", "qemu", "perf", "perf-cpus", "simple-pt",
                                         "xen", "hwt", "hwt-cpus"),
                         test_name_of);

class Overrun : public testing::TestWithParam<std::string> {};

TEST_P(Overrun, IsMarkedAndNeverBridged) {
  Rig rig(GetParam(), small_ring);
  EXPECT_GT(rig.record(Rig::Pace::burst).losses, 0U);
  const DecodedFlow decoded = rig.decode();
  EXPECT_GT(decoded.gaps, 0U);
  ASSERT_EQ(decoded.stretches.size(), 1U);
  // perf's ring stops when it is full. The others go on, and keep the end.
  const std::vector<Address> all = rig.expected();
  const std::vector<Address>& kept = decoded.stretches[0];
  ASSERT_LT(kept.size(), all.size() / 2);
  EXPECT_GT(kept.size(), all.size() / 8);
  EXPECT_TRUE(GetParam().starts_with("perf")
                  ? std::equal(kept.begin(), kept.end(), all.begin())
                  : std::equal(kept.rbegin(), kept.rend(), all.rbegin()));
  EXPECT_THAT(rig.unit->violations(), IsEmpty());
}

INSTANTIATE_TEST_SUITE_P(Sources, Overrun,
                         testing::Values("perf", "perf-cpus", "simple-pt", "xen", "hwt",
                                         "hwt-cpus"),
                         test_name_of);

}  // namespace
}  // namespace hwtrace::test
