// The forms that a perf.data comes in, whole or not.

#include <fmt/core.h>
#include <gmock/gmock.h>

#include "hwtrace/error.h"
#include "recording/recording.h"
#include "recording/stage.h"

namespace hwtrace::test {
namespace {

namespace perf = recording::perf;
using perf::RecordType;
using testing::AllOf;
using testing::HasSubstr;
using testing::StartsWith;

// A program whose routines lie at many addresses, so that its trace does not repeat itself.
struct Walk : Stage {
  explicit Walk(TraceFormat format = {}, bool snapshots = false)
      : Stage(std::move(format), snapshots) {
    exec(main_task, "walk", {.nops = 200});
  }

  void step(int count) {
    for (; count != 0; --count, ++steps) {
      const unsigned skipped = 100 + steps * 37 % 100;
      run(10, main_task,
          {{.start = program_start + skipped, .nops = 200 - skipped},
           {.start = program_start + 200 - steps % 7, .nops = steps % 7}});
    }
  }

  PerfPieces finished(int count) {
    step(count);
    finish();
    return PerfPieces(read_file(path("t.data")));
  }

  unsigned steps = 0;
};

TEST(Forms, APipeOrAFileCanComeThroughStandardInput) {
  Walk stage;
  stage.write("pipe", stage.finished(40).pipe());
  EXPECT_EQ(stage.decoded("pipe"), stage.truth);
  EXPECT_EQ(stage.decoded("- < t.data"), stage.truth);
  EXPECT_EQ(stage.decoded("<(cat pipe)"), stage.truth);
  EXPECT_EQ(stage.decoded("- < <(cat t.data)"), stage.truth);
  EXPECT_EQ(stage.decoded_by_perf("-i - < <(cat pipe)"), stage.truth);
}

TEST(Forms, CompressedRecordsCanStraddleInBothZstdForms) {
  Walk stage;
  const PerfPieces pieces = stage.finished(10);
  for (const RecordType form : {RecordType::compressed, RecordType::compressed2}) {
    std::string plain, inner, data;
    for (const std::string& record : pieces.records)
      (type_of(record) < RecordType::header_attr ? inner : plain) += record;
    const std::string frame = compressed(inner);
    for (std::size_t at = 0; at < frame.size(); at += 21) {
      std::string body = frame.substr(at, 21);
      if (form == RecordType::compressed2)
        body.insert(0, packed(body.size())).append(-body.size() % 8, '\0');
      data += make_record(form, body);
    }
    stage.write("z.data", pieces.file_with(plain + data));
    EXPECT_EQ(stage.decoded("z.data"), stage.truth);
  }
}

TEST(Forms, ADirectoryCanHoldSidebandInSeveralFiles) {
  Walk stage;
  const PerfPieces pieces = stage.finished(10);
  std::string main, apart;
  for (const std::string& record : pieces.records)
    (type_of(record) == RecordType::mmap2 ? apart : main) += record;
  stage.output_of("mkdir d; : > d/data.0");
  stage.write("d/data", pieces.file_with(main));
  stage.write("d/data.1", apart);
  EXPECT_EQ(stage.decoded("d"), stage.truth);
}

TEST(Forms, APacketCanBeSplitAcrossPaddedRecords) {
  Walk stage;
  stage.step(40);
  const ByteString trace = std::exchange(stage.pending(10), {});
  for (std::size_t at = 0; at < trace.size(); at += 13) {
    stage.write_trace(10, Bytes(trace).subspan(at, std::min<std::size_t>(13, trace.size() - at)));
  }
  stage.finish();
  EXPECT_EQ(stage.decoded(), stage.truth);
}

TEST(Forms, CopiedCodeDecodesWhereverTheFileGoes) {
  Stage stage;
  const Routine routine{.start = 0x7000, .nops = 2, .width = 2};
  stage.add(main_task, sideband::Code{routine.start, routine.bytes(), "//anon"});
  stage.run(10, main_task, {routine});
  stage.finish();
  EXPECT_EQ(stage.decoded_by_perf(), stage.truth);
  stage.output_of("mv t.data moved; echo other > t.data");
  EXPECT_EQ(stage.decoded("moved"), stage.truth);
  EXPECT_EQ(stage.decoded("- < <(cat moved)"), stage.truth);
}

class Snapshots : public testing::TestWithParam<bool> {};

TEST_P(Snapshots, ThatOverlapGiveEachInstructionOnce) {
  Walk stage({.config = rtit::enable | rtit::branches | (GetParam() ? rtit::tsc : 0)}, true);
  for (const int steps : {40, 30, 0, 1, 35, 35, 35}) {
    stage.step(steps);
    const Bytes all = stage.pending(10);
    stage.write_trace(10, all.last(std::min<std::size_t>(all.size(), 1203)));
  }
  ASSERT_GT(stage.pending(10).size(), 1203);
  stage.pending(10).clear();
  stage.finish();
  EXPECT_EQ(stage.decoded(), stage.truth);
  if (!GetParam()) return;  // without time stamps, perf does not find every join
  EXPECT_EQ(stage.decoded_by_perf(), stage.truth);
}

TEST_P(Snapshots, ThatDoNotMeetHaveAGapBetween) {
  Walk stage({.config = rtit::enable | rtit::branches | (GetParam() ? rtit::tsc : 0)}, true);
  for (const int steps : {30, 300}) {
    stage.step(steps);
    const Bytes all = stage.pending(10);
    stage.write_trace(10, all.last(std::min<std::size_t>(all.size(), 800)));
  }
  stage.pending(10).clear();
  stage.finish();
  const Outcome flow = stage.run("hwtrace flow t.data --strict --fields ip");
  EXPECT_EQ(flow.status, 3);
  EXPECT_THAT(flow.err, StartsWith("hwtrace: 1 gap (data_lost)"));
}

INSTANTIATE_TEST_SUITE_P(TimeStamps, Snapshots, testing::Bool());

TEST(Forms, AuxSamplesAreJoinedLikeSnapshots) {
  Walk stage;
  std::string samples;
  for (const int steps : {40, 20}) {
    stage.step(steps);
    std::string aux(as_text(stage.pending(10)));
    aux.resize(align_up(aux.size(), 8));
    // IDENTIFIER, IP, TID, TIME, CPU, a call chain of one entry, and AUX.
    samples += make_record(
        RecordType::sample,
        packed(0UL, program_start, 10, 10, stage.now, 0UL, 1UL, program_start, aux.size()) + aux,
        perf::misc::user);
  }
  stage.pending(10).clear();
  PerfPieces pieces = stage.finished(0);
  char* sample_type = &pieces.head[pieces.header.attrs.offset + offsetof(perf::Attr, sample_type)];
  store(sample_type, load<std::uint64_t>(sample_type) | perf::sample::aux | 1 << 5);
  std::string data;
  for (const std::string& record : pieces.records) data += record;
  stage.write("t.data", pieces.file_with(data + samples));
  EXPECT_EQ(stage.decoded(), stage.truth);
}

TEST(Forms, TruncatedAuxDataIsAGapInItsPlace) {
  Walk stage;
  stage.step(3);
  const std::string before = std::exchange(stage.truth, "");
  stage.write_trace(10, std::exchange(stage.pending(10), {}));
  stage.write_loss(10);
  stage.step(60);
  stage.pending(10).erase(stage.pending(10).begin(), stage.pending(10).begin() + 5);
  stage.finish();
  const Outcome flow = stage.run("hwtrace flow t.data --fields machine,vcpu,pid,tid,time,ip");
  ASSERT_THAT(flow.out, StartsWith(before));
  EXPECT_THAT(stage.truth, testing::EndsWith(flow.out.substr(before.size())));
  EXPECT_GT(flow.out.size(), stage.truth.size() / 2);
  EXPECT_THAT(flow.err, StartsWith("hwtrace: 1 gap (data_lost)"));
  EXPECT_THAT(stage.decoded_by_perf(), HasSubstr("Lost trace data"));
}

TEST(Unfinished, AFileWhoseDataSizeIsZeroGivesAllItsRecords) {
  Walk stage;
  stage.finished(40);
  std::string file = read_file(stage.path("t.data"));
  store(&file[offsetof(perf::FileHeader, data) + 8], 0UL);
  stage.write("t.data", file);
  EXPECT_EQ(stage.decoded(), stage.truth);
  EXPECT_THAT(stage.run("hwtrace flow t.data").err, HasSubstr("was not finished by its recorder"));
}

TEST(Unfinished, AFileCutAtAnyByteGivesItsCompleteRecordsAndSaysSo) {
  Walk stage;
  for (int chunk = 0; chunk < 4; ++chunk) {
    stage.step(5);
    stage.write_trace(10, std::exchange(stage.pending(10), {}));
    stage.add(main_task, sideband::Name{"renamed"});
  }
  const PerfPieces pieces = stage.finished(0);
  const std::string file = read_file(stage.path("t.data"));
  for (std::size_t size = 1; size < file.size(); ++size) {
    SCOPED_TRACE(size);
    const std::string cut = file.substr(0, size);
    if (size < pieces.head.size()) {
      EXPECT_THAT([&] { recording::open(text_bytes(cut), "t"); },
                  testing::ThrowsMessage<Error>(HasSubstr("cut short")));
      continue;
    }
    std::size_t end = pieces.head.size(), changes = 0, trace = 0;
    for (const std::string& record : pieces.records) {
      if ((end += record.size()) > size) break;
      changes += type_of(record) == RecordType::comm || type_of(record) == RecordType::mmap2;
      if (type_of(record) == RecordType::auxtrace) trace += record.size() - 48 - 7;
    }
    const recording::Recording opened = recording::open(text_bytes(cut), "t");
    ASSERT_EQ(opened.changes.size(), changes);
    ASSERT_GE(opened.streams.empty() ? 0 : opened.streams[0].bytes.size(), trace);
    ASSERT_THAT(opened.warnings, testing::ElementsAre(HasSubstr("t is cut short")));
  }
}

TEST(BadFiles, EachGetsOneLineThatNamesTheCause) {
  Walk stage;
  stage.finished(1);
  stage.output_of(
      ": > empty; head -c 60 t.data > cut; seq 1000 > text; gzip -k t.data; mkdir folder");
  for (const auto& [file, cause] :
       std::map<std::string, std::string>{{"absent", "No such file"},
                                          {"empty", "is empty"},
                                          {"cut", "cut short"},
                                          {"text", "not a recording"},
                                          {"walk", "is a program"},
                                          {"t.data.gz", "gzip -dc"},
                                          {"folder", "is a folder"},
                                          {"/dev/null", "not a regular file"}}) {
    for (const char* command : {"info", "flow"}) {
      const Outcome outcome = stage.run(fmt::format("hwtrace {} {}", command, file));
      EXPECT_EQ(outcome.status, 1) << file;
      EXPECT_THAT(lines_of(outcome.err),
                  testing::ElementsAre(AllOf(HasSubstr(file), HasSubstr(cause))));
    }
  }
}

}  // namespace
}  // namespace hwtrace::test
