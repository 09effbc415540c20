#include <gmock/gmock.h>

#include <thread>

#include "base/bytes.h"
#include "capture/polled_ring.h"
#include "capture/rig.h"
#include "hwtrace/doctor.h"
#include "hwtrace/hwtrace_record.h"
#include "recording/recording.h"

namespace hwtrace::test {
namespace {

using testing::HasSubstr;

// A caller's own source: the test writes through its Recorder.
struct OwnSource : testing::Test {
  struct Idle final : Source {
    explicit Idle(Recorder& owner) : recorder(owner) {}
    void start() override { recorder.begin({.per_cpu = true}); }
    bool poll(std::chrono::milliseconds timeout) override {
      std::this_thread::sleep_for(timeout / 10);
      return recorder.options().command.empty();
    }
    void flush() override {}
    void stop() override { recorder.target_ended(0); }
    Recorder& recorder;
  };

  Workspace workspace;
  Recorder* recorder = nullptr;
  SourceType type{
      .name = "own",
      .preference = 99,
      .capabilities = {.command = true, .cpus = true},
      .probe = [] { return Availability{true}; },
      .create = [this](Recorder& given) { return std::make_unique<Idle>(*(recorder = &given)); }};
};

TEST_F(OwnSource, ItsRingAndRecordsCanBeRead) {
  Session session({.output = "", .cpus = {0}, .ring_size = 4096}, {}, {type});
  Buffer& buffer = recorder->open_buffer({.cpu = 3});
  buffer.write(std::vector<std::uint8_t>(4000, 1), std::vector<std::uint8_t>(100, 2));
  recorder->add({7, {1, 2}, sideband::Name{"worker"}});
  const BufferView view = session.buffers().at(0);
  EXPECT_EQ(view.owner.cpu, 3);
  EXPECT_EQ(view.position, 4100U);
  EXPECT_THAT(std::vector(view.ring.begin() + 2, view.ring.begin() + 6),
              testing::ElementsAre(2, 2, 1, 1));
  EXPECT_EQ(std::get<sideband::Name>(session.take_records().back().what).comm, "worker");
  EXPECT_TRUE(session.take_records().empty());
}

TEST_F(OwnSource, FlightRecorderKeepsBoundedRingsAndSwitches) {
  Session session({.output = workspace.path("ring.data"), .cpus = {0}, .ring_size = 4096}, {},
                  {type});
  for (int thread = 0; thread < 3000; ++thread) recorder->open_buffer({thread, thread}).close();
  EXPECT_LE(session.buffers().size(), 1024U);
  const std::uint64_t size = session.status().file_size;
  for (Nanoseconds time = 1; time < 70000; ++time)
    recorder->add({time, {1, 1}, sideband::Switch{}, 0});
  EXPECT_EQ(session.status().file_size, size);
  session.finish();
  EXPECT_EQ(recording::open(workspace.path("ring.data")).switches.size(), 65536U);
  EXPECT_THAT(read_file(workspace.path("ring.data")), HasSubstr("the rings of 1976 threads"));
}

TEST_F(OwnSource, SelftestFailsForASourceThatRecordsNothing) {
  EXPECT_THAT(error_of([this] { run_selftest(type); }), HasSubstr("no trace"));
}

TEST(Sessions, SeveralRunAtOnce) {
  const Workspace workspace;
  const std::string program = build_dir() / "tests/capture/requests";
  Session first({.output = workspace.path("first"), .command = {program, "300", "-1"}});
  Session second({.output = workspace.path("second"), .command = {program, "500", "-1"}});
  ASSERT_TRUE(first.wait_for(std::chrono::minutes(1)) && second.wait_for(std::chrono::minutes(1)));
  EXPECT_EQ(first.finish().exit_status, 0);
  EXPECT_EQ(second.finish().exit_status, 0);
  EXPECT_EQ(
      workspace.output_of(
          "for f in first second; do hwtrace calls $f --fields symbol | grep -cx quick_path; done"),
      "300\n500\n");
}

TEST(CRecording, SessionGivesStateBuffersAndRecords) {
  const std::array<const char*, 4> command = {"sh", "-c", "exit 3", nullptr};
  const hwtrace_record_options options{.size = sizeof options, .command = command.data()};
  hwtrace_error error;
  hwtrace_session* session = hwtrace_session_start(&options, &error);
  ASSERT_NE(session, nullptr) << error.message;
  ASSERT_EQ(hwtrace_session_wait(session, 60000), 1);
  EXPECT_EQ(hwtrace_session_finish(session, &error), HWTRACE_OK);
  hwtrace_session_state state{};
  hwtrace_session_get_state(session, &state, nullptr);
  EXPECT_EQ(state.exit_status, 3);
  std::uint64_t position = 0;
  hwtrace_session_buffers(
      session,
      [](const hwtrace_buffer* buffer, void* sum) {
        return *static_cast<std::uint64_t*>(sum) += buffer->position, 0;
      },
      &position, nullptr);
  EXPECT_EQ(position, state.trace_size);
  const auto is_libc = [](const hwtrace_sideband* record, void*) -> int {
    return record->kind == HWTRACE_SIDEBAND_MAPPING &&
           std::string_view(record->text).ends_with("libc.so.6");
  };
  EXPECT_EQ(hwtrace_session_take_records(session, is_libc, nullptr, nullptr), HWTRACE_STOPPED);
  hwtrace_session_free(session);

  const hwtrace_record_options wrong{.size = sizeof wrong, .source = "none", .output = "unused"};
  EXPECT_EQ(hwtrace_region_begin(&wrong, &error), nullptr);
  EXPECT_EQ(error.status, HWTRACE_MISUSED);
  EXPECT_THAT(error.message, HasSubstr("there is no source 'none'"));
}

TEST(CRecording, ExampleRecordsOnlyItsRegion) {
  const Workspace workspace;
  EXPECT_EQ(workspace.output_of((build_dir() / "tests/capture/region_example").string()),
            "6765, unrecorded\n5, recorded\n");
  EXPECT_EQ(workspace.output_of(
                "hwtrace calls region.data --strict --fields symbol | grep -cx fibonacci"),
            "15\n");
}

// Four at once keep the helpers of each waiting for a core, while its program is ready to run on.
TEST(CRecording, RegionBeginsBeforeItsFirstInstructionOnABusyMachine) {
  const Workspace workspace;
  EXPECT_EQ(workspace.output_of(fmt::format(
                "for k in a b c d; do (mkdir $k; cd $k; for i in $(seq 30); do {} >/dev/null; "
                "hwtrace calls region.data --fields symbol | grep -cx fibonacci; done >counts) & "
                "done; wait; cat ?/counts | grep -cx 15",
                (build_dir() / "tests/capture/region_example").string())),
            "120\n");
}

struct KeptBytes final : Buffer {
  void write(Bytes bytes, Bytes) override {
    stretches.back().insert(stretches.back().end(), bytes.begin(), bytes.end());
  }
  void mark_loss() override { stretches.emplace_back(); }
  void close() override {}
  std::vector<std::vector<std::uint8_t>> stretches{1};
};

// The writer also runs right after each look at its position, and so during the copy.
TEST(PolledRing, NeverJoinsBytesThatWereApart) {
  std::vector<std::uint8_t> memory(4096, 0x5a);
  HardwareRing ring{memory};
  std::uint32_t counter = 0;
  std::uint32_t seed = 1;
  const auto write_some = [&] {
    seed = seed * 1664525 + 1013904223;
    for (unsigned left = (seed >> 8) % (seed >> 29 == 0 ? 3000 : 200); left != 0; --left)
      ring.write(bytes_of(++counter));
  };
  KeptBytes kept;
  capture::PolledRing follower(memory, kept, [&] {
    const std::uint64_t position = ring.offset();
    write_some();
    return position;
  });
  for (int round = 0; round < 1000; ++round) follower.drain();
  std::uint32_t last = 0;
  std::uint32_t count = 0;
  for (const auto& stretch : kept.stretches) {
    for (std::size_t at = 0; at < stretch.size(); at += 4, ++count) {
      const auto value = load<std::uint32_t>(&stretch[at]);
      ASSERT_TRUE(at == 0 ? value > last : value == last + 1) << value << " after " << last;
      last = value;
    }
  }
  EXPECT_GT(kept.stretches.size(), 20U);
  EXPECT_GT(count, counter / 4);
}

}  // namespace
}  // namespace hwtrace::test
