#pragma once

#include <algorithm>
#include <cstdint>

namespace hwtrace::flow {

// Tells whether a cache is worth its misses. Each must be paid for with some trace. Too deep in
// debt, the cache rests, and for longer each time until it has been in credit again.
class Thrift {
 public:
  // In bytes of trace.
  struct Terms {
    std::int64_t price = 0;
    std::int64_t most_debt = 0;
    std::int64_t most_credit = 0;
    std::int64_t least_rest = 0;
    std::int64_t most_rest = 0;
  };

  explicit Thrift(const Terms& terms) : terms_(terms), next_rest_(terms.least_rest) {}

  bool is_resting() const { return rest_left_ > 0; }

  void charge_miss() {
    debt_ += terms_.price;
    if (debt_ < terms_.most_debt) return;
    debt_ = 0;
    rest_left_ = next_rest_;
    next_rest_ = std::min(2 * next_rest_, terms_.most_rest);
  }

  void note_trace_bytes(std::int64_t bytes) {
    if (is_resting()) {
      rest_left_ -= bytes;
      return;
    }
    debt_ = std::max(debt_ - bytes, -terms_.most_credit);
    if (debt_ == -terms_.most_credit) next_rest_ = terms_.least_rest;
  }

 private:
  Terms terms_;
  std::int64_t debt_ = 0;
  std::int64_t rest_left_ = 0;
  std::int64_t next_rest_;
};

}  // namespace hwtrace::flow
