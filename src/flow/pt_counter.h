#pragma once

#include <map>

#include "flow/pt_decoder.h"

namespace hwtrace::flow {

// Counts parts of Intel PT streams in the memo, and cuts them up for a sweep where that is faster.
class PtCounter {
 public:
  PtCounter(const Scene& scene, const Selection& selection, Resume resume, PtKnowledge& knowledge)
      : scene_(scene), selection_(selection), resume_(resume), knowledge_(knowledge) {}

  // Gives `sink` the gaps, in no order.
  void count(const recording::Stream& stream, const StreamPart& part, CountSink& sink);

  void set_phrasing(Phrasing phrasing) { phrasing_ = phrasing; }

  // The same in one sweep of `width` decoders, whether that is faster or not.
  void count_side_by_side(const recording::Stream& stream, const StreamPart& part,
                          std::size_t width, CountSink& sink);

 private:
  class Share;

  // With one decoder. Returns where the rest of `part` begins.
  std::uint64_t count_until_sweep_pays(const recording::Stream& stream, const StreamPart& part,
                                       CountSink& sink);
  void count_between_changes(const recording::Stream& stream, const StreamPart& part,
                             CountSink& sink);
  bool code_changes_in(const recording::Stream& stream, const StreamPart& part);

  const Scene& scene_;
  const Selection& selection_;
  Resume resume_;
  PtKnowledge& knowledge_;
  Phrasing phrasing_ = Phrasing::never;

  std::map<std::size_t, std::vector<Nanoseconds>> change_times_;  // by stream
};

}  // namespace hwtrace::flow
