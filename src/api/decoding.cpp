#include "api/decoding.h"

#include <algorithm>

#include "base/fail.h"

namespace hwtrace {

Decoding::Decoding(const Trace& trace, const Query& query, flow::Order order,
                   std::uint64_t piece_bytes)
    : query_(query), plan_(scene_of(trace), query.selection, order, piece_bytes) {
  DecodeOptions options = query;
  options.threads = std::clamp<std::size_t>(plan_.size(), 1, thread_count(query.threads));
  decoders_.resize(options.threads);
  for (auto& decoder : decoders_)
    decoder = std::make_unique<flow::Decoder>(scene_of(trace), options);
}

void Decoding::run(std::initializer_list<Turns*> turns, const Job& job, unsigned pass,
                   unsigned passes) {
  parallel_in_turns(plan_.size(), workers(), turns, [&](std::size_t index, unsigned worker) {
    job(plan_[index], index, worker);
    if (worker != 0 || !query_.progress) return;
    const double done = static_cast<double>(index + 1) / static_cast<double>(plan_.size());
    query_.progress((pass + done) / passes);
  });
}

bool is_timed(const Trace& trace) {
  return std::ranges::any_of(scene_of(trace).recording().streams, &recording::Stream::timed);
}

void require_times(const Trace& trace, std::string_view option) {
  if (!is_timed(trace))
    fail_usage("{}: the trace has no times; record with --timing coarse", option);
}

}  // namespace hwtrace
