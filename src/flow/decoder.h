#pragma once

#include <memory>

#include "flow/plan.h"
#include "flow/scene.h"
#include "flow/sink.h"
#include "flow/stream_decoder.h"
#include "hwtrace/read_options.h"

namespace hwtrace::flow {

// Turns pieces into flow, and remembers the code it has seen. For one thread at a time.
class Decoder {
 public:
  Decoder(const Scene& scene, const DecodeOptions& options,
          Resume resume = Resume::at_next_address);
  ~Decoder();

  // `with_time` false lets it skip timing packets; times are then only roughly right.
  // Only what `options.selection` selects reaches the sink.
  // Each call needs the same sink, or one that keeps nothing of blocks.
  // A piece that continues a flow begins with on_context() and no `enabled` event.
  void decode(const Piece& piece, Sink& sink, bool with_time = true);

  // Counts much faster than a Sink could. Gaps are reported at once, counts by flush_counts().
  void count(const Piece& piece, CountSink& sink);
  void flush_counts(CountSink& sink);
  // The same when no more will be counted soon. The sink gets the memory of the memo to work in.
  void finish_counts(CountSink& sink);

  // The same for a whole PT stream from outside the scene, which ran as its first stream did.
  void decode(const recording::Stream& stream, Sink& sink);
  void count(const recording::Stream& stream, CountSink& sink);

 private:
  struct State;

  void start_again();

  std::unique_ptr<State> state_;
};

}  // namespace hwtrace::flow
