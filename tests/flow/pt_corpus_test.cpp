#include <gtest/gtest.h>

#include "pt_harness.h"
#include "support/pt_corpus.h"

namespace hwtrace::test {
namespace {

class HardwareTrace : public PtCorpusTest {
 protected:
  static flow::Scene open() {
    return {recording::open(file("trace.pt"), {}), {.elf = {{file("image.core")}}}};
  }
};

TEST_P(HardwareTrace, HasTheEdgesOfLibiptsInstructionList) {
  const flow::Scene scene = open();
  const LibiptFlow expected = decode_with_libipt(scene);
  ASSERT_FALSE(expected.edges.empty());
  EXPECT_EQ(count_edges(scene), expected.edges);
  EXPECT_EQ(count_edges(scene, {.memo = false}), expected.edges);
  EXPECT_EQ(count_edges(scene, {}, 3000), expected.edges);
}

TEST_P(HardwareTrace, HasThoseEdgesEachTimeThatAWarmDecoderCountsIt) {
  const flow::Scene scene = open();
  const EdgeCounts expected = decode_with_libipt(scene).edges;
  flow::Decoder decoder(scene, {});
  for (int round = 0; round < 6; ++round) {
    EdgeCounter sink;
    decoder.count(scene.recording().streams.front(), sink);
    decoder.flush_counts(sink);
    EXPECT_EQ(sink.edges, expected) << "round " << round;
  }
}

INSTANTIATE_TEST_SUITE_P(Corpus, HardwareTrace, pt_corpus_names());

}  // namespace
}  // namespace hwtrace::test
