#include "hwtrace/packets.h"

#include <deque>

#include "api/decoding.h"
#include "output/packet_writer.h"

namespace hwtrace {

Findings write_packets(const Trace& trace, const Query& query, const PacketOptions& options,
                       Output& out) {
  Decoding decoding(trace, query, flow::Order::by_stream, 128 << 10);
  Turns turns;
  std::deque<output::PacketWriter> writers;
  while (writers.size() < decoding.workers()) {
    writers.emplace_back(scene_of(trace), options.rows, query.selection,
                         output::OrderedText(out, turns, decoding.workers()));
  }
  decoding.run({&turns}, [&](const flow::Piece& piece, std::size_t index, unsigned worker) {
    output::PacketWriter& writer = writers[worker];
    writer.text().begin_job(index);
    for (const flow::StreamPart& part : piece.parts) {
      writer.begin_part(part);
      flow::list_packets(scene_of(trace), part, {options.from_start, writer.needs_time()}, writer);
    }
    writer.text().end_job();
  });

  Findings findings{.decoded = false};
  for (const output::PacketWriter& writer : writers) writer.add_findings(findings);
  return findings;
}

}  // namespace hwtrace
