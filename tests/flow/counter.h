#pragma once

#include "flow/pt_counter.h"
#include "flow/sweep.h"
#include "pt_harness.h"

namespace hwtrace::test {

inline constexpr std::size_t ample_memo_bytes = 64 << 20;
inline constexpr std::size_t scant_memo_bytes = 64 << 10;  // 256 steps

struct Counter {
  Counter(const flow::Scene& scene, std::size_t memo_bytes)
      : stream(scene.recording().streams.front()),
        knowledge(store, memo_bytes),
        counter(scene, all, flow::Resume::at_next_address, knowledge) {}

  void count(bool side_by_side) {
    const flow::StreamPart whole{0, 0, stream.bytes.size()};
    side_by_side
        ? counter.count_side_by_side(stream, whole, flow::sweep_width(knowledge.memo()), sink)
        : counter.count(stream, whole, sink);
  }

  EdgeCounts edges() {
    knowledge.flush_counts(sink);
    return std::exchange(sink.edges, {});
  }

  const recording::Stream& stream;
  const Selection all;
  flow::BlockStore store;
  flow::PtKnowledge knowledge;
  flow::PtCounter counter;
  EdgeCounter sink;
};

inline EdgeCounts count_with(const flow::Scene& scene, std::size_t memo_bytes, bool side_by_side) {
  Counter counter(scene, memo_bytes);
  counter.count(side_by_side);
  return counter.edges();
}

}  // namespace hwtrace::test
