// Input past each limit of docs/limits.md, and input that a careless reader takes too long for.

#include "recording/limits.h"

#include <gmock/gmock.h>

#include "base/fail.h"
#include "recording/stage.h"

namespace hwtrace::test {
namespace {

namespace perf = recording::perf;
namespace limit = recording::limit;
using perf::RecordType;
using testing::AllOf;
using testing::HasSubstr;

// CPU time, unlike wall time, does not depend on what else the machine does.
Outcome run_for_a_second(const Workspace& workspace, const std::string& script) {
#ifdef __SANITIZE_ADDRESS__
  return workspace.run("ulimit -t 60; " + script);
#else
  return workspace.run("ulimit -t 1; " + script);
#endif
}

std::string many_records(std::size_t count, const std::function<std::string(std::int32_t)>& make) {
  std::string data;
  for (std::size_t i = 0; i < count; ++i) data += make(static_cast<std::int32_t>(i));
  return data;
}

void expect_refusal(const Stage& stage, const std::string& file, const std::string& name) {
  stage.write("big", file);
  const Outcome outcome = run_for_a_second(stage, "hwtrace info big");
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, AllOf(HasSubstr("past the limit of"), HasSubstr(name)));
}

const std::string pipe_head = packed(perf::file_magic, perf::pipe_header_size);

TEST(Limits, InputPastOneIsRefusedByName) {
  const Stage stage;
  const auto refuse = [&](const std::string& data, const std::string& name) {
    expect_refusal(stage, pipe_head + data, name);
  };
  refuse(many_records(
             limit::events + 1,
             [](auto) { return make_record(RecordType::header_attr, std::string(64, '\0')); }),
         "events");
  refuse(many_records(limit::damaged_records + 1,
                      [](auto) { return make_record(RecordType::mmap2, ""); }),
         "damaged records");
  refuse(many_records(limit::guests + 1,
                      [](std::int32_t i) {
                        return make_record(RecordType::id_index,
                                           packed(1UL, perf::IdIndexEntry{.tid = i},
                                                  perf::IdIndexGuest{i + 1, 0}));
                      }),
         "guests");
  refuse(make_record(RecordType::auxtrace_info, packed(3UL, 1UL, limit::trace_units + 1, 0UL)),
         "trace units");
  refuse(many_records(limit::fork_depth + 1,
                      [](std::int32_t i) {
                        return make_record(RecordType::mmap, packed(perf::MmapBody{i, i}, 0UL)) +
                               make_record(RecordType::fork,
                                           packed(perf::ForkBody{i + 1, i, i + 1, i}));
                      }),
         "nested forks");
  std::string rounds = make_record(RecordType::finished_round, "");
  while (rounds.size() < 2 * limit::expansion_allowance) rounds += rounds;
  refuse(make_record(RecordType::compressed, compressed(rounds)), "times their size");
  stage.output_of("mkdir s; truncate -s 1025M s/snapshot.ini");
  EXPECT_THAT(run_for_a_second(stage, "hwtrace info s").err, HasSubstr("bytes for a text file"));
  stage.write("s/snapshot.ini",
              "[trace]\nmetadata=snapshot.ini\n[device_list]\n" +
                  many_records(limit::trace_units + 1, [](auto) { return "device=a.ini\n"; }));
  EXPECT_THAT(run_for_a_second(stage, "hwtrace info s").err, HasSubstr("4096 devices"));
}

// A trace of `code` at 0x1000, from there on.
void write_bare_trace(const Workspace& workspace, const std::string& code,
                      const std::function<void(pt::Unit&)>& play) {
  std::string trace;
  pt::Unit unit({}, [&](Bytes bytes) { trace += as_text(bytes); });
  unit.enable(0x1000);
  play(unit);
  unit.flush();
  workspace.write("code", code);
  workspace.write("trace", trace);
}

TEST(Limits, AStackThatIsTooDeepIsNamed) {
  const Workspace workspace;
  const std::string calls_itself = "\xff\xd0";  // call rax
  write_bare_trace(workspace, calls_itself, [](pt::Unit& unit) {
    for (unsigned depth = 0; depth < (1 << 20) + 10; ++depth) unit.indirect(0x1000);
  });
  const Outcome history = run_for_a_second(workspace, "hwtrace history trace --raw code:1000");
  EXPECT_THAT(history.err, HasSubstr("past the limit of 1048576 frames"));
  EXPECT_THAT(history.out, HasSubstr("[stack lost]"));
}

TEST(Limits, CodeThatNeverConsumesTraceIsANamedGap) {
  const Workspace workspace;
  write_bare_trace(workspace, "\x90\xeb\xfd", [](pt::Unit& unit) { unit.outcome(true); });
  EXPECT_THAT(run_for_a_second(workspace, "hwtrace coverage trace --raw code:1000").err,
              HasSubstr("(endless_loop)"));
}

TEST(Limits, ALongStretchWithNoSyncPointIsSearchedOnce) {
  const Workspace workspace;
  write_bare_trace(workspace, "\xff\xe0", [](pt::Unit& unit) { unit.disable(); });
  EXPECT_EQ(
      run_for_a_second(workspace,
                       "truncate -s 64M trace; hwtrace flow trace --raw code:1000 --threads 2 "
                       "--fields ip")
          .out,
      "1000\n");
}

TEST(FullLimits, MillionsOfRecordsAreRefusedByName) {
  const Stage stage;
  const auto refuse = [&](const std::string& data, const std::string& name) {
    expect_refusal(stage, pipe_head + data, name);
  };
  refuse(many_records(limit::threads + 1,
                      [](std::int32_t i) {
                        return make_record(RecordType::fork, packed(perf::ForkBody{1, 1, i, 1}));
                      }),
         "threads");
  refuse(many_records(limit::streams + 1,
                      [](std::int32_t i) {
                        return make_record(RecordType::auxtrace,
                                           packed(perf::AuxtraceBody{.size = 8, .tid = i})) +
                               packed(0UL);
                      }),
         "trace streams");
  const std::string mapping = make_record(RecordType::mmap, packed(perf::MmapBody{}, 0UL));
  refuse(many_records(limit::changes + 1, [&](auto) { return std::string(mapping); }), "mappings");
}

}  // namespace
}  // namespace hwtrace::test
