#pragma once

#include <algorithm>

#include "base/turns.h"
#include "hwtrace/output.h"
#include "output/text_buffer.h"

namespace hwtrace::output {

// One worker's share of a text that the jobs of parallel_in_turns() write in order.
// Each line moves its end, so it shares no cache line with another worker's.
class alignas(128) OrderedText : public TextBuffer {
 public:
  OrderedText(Output& out, Turns& turns, unsigned workers)
      : out_(out), turns_(turns), limit_(std::min(memory / workers, memory / 4)) {}

  void begin_job(std::size_t index) { index_ = index; }

  void wait_for_turn() { turns_.wait(index_); }

  // Call it often: it keeps the buffer small.
  void drain() {
    if (size() >= chunk_size && (size() >= limit_ || turns_.has_come(index_))) flush();
  }

  void end_job() {
    flush();
    turns_.pass();
  }

 private:
  static constexpr std::size_t memory = 64 << 20;

  [[gnu::noinline]] void flush() {
    wait_for_turn();
    out_.write(view());
    clear();
  }

  Output& out_;
  Turns& turns_;
  std::size_t limit_;
  std::size_t index_ = 0;
};

}  // namespace hwtrace::output
