#include "api/counting.h"

#include "api/decoding.h"

namespace hwtrace {

analysis::Counts count_flow(const Trace& trace, const Query& query, bool with_blocks,
                            Findings& findings) {
  constexpr std::uint64_t piece_bytes = 2 << 20;
  Decoding decoding(trace, query, flow::Order::by_stream, piece_bytes);
  std::vector<analysis::CountCollector> collectors(decoding.workers());
  decoding.run({}, [&](const flow::Piece& piece, std::size_t, unsigned worker) {
    decoding.decoder(worker).count(piece, collectors[worker]);
  });

  std::vector<analysis::Counts> shares(decoding.workers());
  parallel_for(shares.size(), decoding.workers(), [&](std::size_t worker, unsigned) {
    decoding.decoder(worker).flush_counts(collectors[worker]);
    shares[worker].add(collectors[worker].counts(with_blocks));
  });
  analysis::Counts counts = std::move(shares[0]);
  for (std::size_t i = 1; i < shares.size(); ++i) counts.add(std::move(shares[i]));
  findings.decoded = false;
  for (const auto& collector : collectors) collector.add_findings(findings);
  return counts;
}

}  // namespace hwtrace
