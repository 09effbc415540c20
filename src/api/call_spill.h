#pragma once

#include <deque>
#include <memory>
#include <mutex>
#include <vector>

#include "analysis/call_chunk.h"
#include "base/unique_fd.h"

namespace hwtrace {

// Keeps chunks of calls, compressed, in a temporary file that has no name. Each worker may use it
// at any time.
class CallSpill {
 public:
  explicit CallSpill(unsigned workers);
  ~CallSpill();

  // Does nothing if there is no room, or no such file can be made. Then it is not whole.
  void put(std::size_t number, analysis::CallChunk& chunk, unsigned worker);
  bool is_whole();

  void get(std::size_t number, analysis::CallChunk& chunk, unsigned worker);

 private:
  struct Codec;
  struct Extent {
    std::uint64_t offset = 0;
    std::size_t size = 0;
  };

  std::vector<Codec> codecs_;
  std::mutex mutex_;
  UniqueFd file_;
  std::uint64_t size_ = 0;
  std::uint64_t most_size_ = 0;
  std::deque<Extent> extents_;  // by number
};

}  // namespace hwtrace
