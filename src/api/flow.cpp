#include <deque>

#include "api/decoding.h"
#include "hwtrace/answers.h"
#include "output/flow_writer.h"

namespace hwtrace {

Findings write_flow(const Trace& trace, const Query& query, const FlowOptions& options,
                    Output& out) {
  // Whether a source line is shown depends on the row before it.
  Query own = query;
  if (options.source) own.threads = 1;
  // A piece's text waits in memory for its turn, and is thousands of times as long as its trace.
  const std::uint64_t shared_piece_bytes = options.branches ? 128 << 10 : 16 << 10;
  Decoding decoding(trace, own, flow::Order::by_time,
                    thread_count(own.threads) == 1 ? 4 << 20 : shared_piece_bytes);

  const output::FlowStyle style{options, out.colour, is_timed(trace), trace.state().code.sysroot};
  const bool with_time =
      options.rows.fields.empty() || std::ranges::contains(options.rows.fields, "time");
  Turns turns;
  bool follows_flow = false;
  std::deque<output::FlowWriter> writers;
  while (writers.size() < decoding.workers()) {
    writers.emplace_back(style, output::OrderedText(out, turns, decoding.workers()),
                         decoding.workers(), follows_flow);
  }
  decoding.run({&turns}, [&](const flow::Piece& piece, std::size_t index, unsigned worker) {
    writers[worker].begin_piece(index);
    decoding.decoder(worker).decode(piece, writers[worker], with_time);
    writers[worker].end_piece();
  });

  Findings findings{.decoded = false};
  for (const output::FlowWriter& writer : writers) writer.add_findings(findings);
  return findings;
}

}  // namespace hwtrace
