#include "api/counting.h"

#include "api/decoding.h"

namespace hwtrace {

analysis::Counts count_flow(const Trace& trace, const Query& query, bool with_blocks,
                            Findings& findings) {
  constexpr std::uint64_t piece_bytes = 2 << 20;
  Decoding decoding(trace, query, flow::Order::by_stream, piece_bytes);
  std::vector<analysis::CountCollector> collectors(decoding.workers(),
                                                   analysis::CountCollector(with_blocks));
  decoding.run({}, [&](const flow::Piece& piece, std::size_t, unsigned worker) {
    decoding.decoder(worker).count(piece, collectors[worker]);
  });

  parallel_for(collectors.size(), decoding.workers(), [&](std::size_t worker, unsigned) {
    decoding.decoder(worker).finish_counts(collectors[worker]);
  });
  analysis::Counts counts = collectors[0].take_counts();
  for (std::size_t i = 1; i < collectors.size(); ++i) counts.add(collectors[i].take_counts());
  findings.decoded = false;
  for (const auto& collector : collectors) collector.add_findings(findings);
  return counts;
}

}  // namespace hwtrace
