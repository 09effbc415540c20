#pragma once

#include <memory>
#include <vector>

#include "api/trace_state.h"
#include "base/turns.h"
#include "flow/decoder.h"

namespace hwtrace {

// The pieces of a query, and a decoder for each thread that works on them.
class Decoding {
 public:
  using Job = std::function<void(const flow::Piece& piece, std::size_t index, unsigned worker)>;

  Decoding(const Trace& trace, const Query& query, flow::Order order, std::uint64_t piece_bytes);

  const flow::Plan& plan() const { return plan_; }
  unsigned workers() const { return static_cast<unsigned>(decoders_.size()); }
  flow::Decoder& decoder(unsigned worker) { return *decoders_[worker]; }
  // Frees them, and all that they have learnt. Nothing can be decoded after that.
  void drop_decoders() { decoders_.clear(); }

  // Runs `job` for each piece, on all workers. It is pass number `pass`, from 0, of `passes`.
  void run(const std::vector<Turns*>& turns, const Job& job, unsigned pass = 0,
           unsigned passes = 1);
  // The same for `count` jobs of another kind.
  void run_jobs(std::size_t count, const std::vector<Turns*>& turns,
                const std::function<void(std::size_t index, unsigned worker)>& job, unsigned pass,
                unsigned passes);

 private:
  const Query& query_;
  flow::Plan plan_;
  std::vector<std::unique_ptr<flow::Decoder>> decoders_;
};

// Whether times mean anything in this trace.
bool is_timed(const Trace& trace);
// Throws a UsageError for `option` if they do not.
void require_times(const Trace& trace, std::string_view option);

}  // namespace hwtrace
