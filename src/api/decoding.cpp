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

void Decoding::run(const std::vector<Turns*>& turns, const Job& job, unsigned pass,
                   unsigned passes) {
  const auto decode = [&](std::size_t index, unsigned worker) { job(plan_[index], index, worker); };
  run_jobs(plan_.size(), turns, decode, pass, passes);
}

void Decoding::run_jobs(std::size_t count, const std::vector<Turns*>& turns,
                        const std::function<void(std::size_t, unsigned)>& job, unsigned pass,
                        unsigned passes) {
  parallel_in_turns(count, workers(), turns, [&](std::size_t index, unsigned worker) {
    job(index, worker);
    if (worker != 0 || !query_.progress) return;
    const double done = static_cast<double>(index + 1) / static_cast<double>(count);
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
