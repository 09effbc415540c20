#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "flow/scene.h"
#include "flow/sink.h"
#include "hwtrace/read_options.h"

namespace hwtrace::flow {

// A stretch of one stream that decodes on its own. Neighbours join without loss or repeat.
struct StreamPart {
  std::size_t stream = 0;
  std::uint64_t begin = 0;
  std::uint64_t end = 0;
};

// A unit of work: what these parts ran from `from` up to `to`, merged in time order.
struct Piece {
  std::vector<StreamPart> parts;
  Nanoseconds from = 0;
  Nanoseconds to = end_of_time;

  std::uint64_t trace_bytes() const;
};

enum class Order : std::uint8_t {
  by_stream,  // stream after stream, each in order: enough for counts, and per-thread stacks
  by_time,    // all streams merged
};

// Cuts the selected part of a recording into pieces of about `piece_bytes` of trace. Decoding
// them one after the other gives the same flow for any `piece_bytes`. It seeks: it reads little
// of the trace.
std::vector<Piece> plan(const Scene& scene, const Selection& selection, Order order,
                        std::uint64_t piece_bytes);

// Turns pieces into flow, and remembers the code it has seen. For one thread at a time.
class Decoder {
 public:
  Decoder(const Scene& scene, const DecodeOptions& options);
  ~Decoder();

  // `with_time` false lets it skip timing packets; times are then only roughly right.
  // A piece that continues a flow begins with on_context() and no `enabled` event.
  void decode(const Piece& piece, Sink& sink, bool with_time = true);

  // Counts much faster than a Sink could. Gaps are reported at once, counts by flush_counts().
  void count(const Piece& piece, CountSink& sink);
  void flush_counts(CountSink& sink);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace hwtrace::flow
