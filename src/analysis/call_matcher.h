#pragma once

#include <array>
#include <memory>
#include <vector>

#include "analysis/step.h"

namespace hwtrace::analysis {

// Nearly all steps are a call or tail call of a function, perhaps through a stub, or a return to
// where it was called. This finds the forests that such steps make in a batch.
class CallMatcher {
 public:
  explicit CallMatcher(std::size_t batch_size);

  // Both take the whole batch so far. It is best to scan steps while they are in the cache.
  void scan(std::span<const Step> steps);
  // The result lasts until the next batch is scanned.
  std::span<const Forest> finish(std::span<const Step> steps);

  std::size_t scanned() const { return scanned_; }

 private:
  // A frame that has not returned yet. The first stands for whichever was on top at the last cut.
  struct Level {
    Address return_address = no_address;
    const Function* body = nullptr;
    WholeCall* first_call = nullptr;  // before any tail call
    WholeCall* callees = nullptr;     // they follow its present call
    // As of the last return to it.
    std::uint32_t step = 0;
    std::uint32_t instructions = 0;
  };

  // Ends the forest of each level, and leaves their own calls to the tracker.
  void cut(std::span<const Step> steps, Level* top, WholeCall* end, std::uint64_t instructions);

  std::unique_ptr<WholeCall[]> calls_;  // left untouched until they are needed
  std::vector<Forest> forests_;
  std::array<Level, Forest::max_depth> levels_;

  std::size_t scanned_ = 0;
  Level* top_ = nullptr;
  WholeCall* next_call_ = nullptr;
  std::uint64_t instructions_ = 0;  // since the last cut
  Transfer transfer_;
};

}  // namespace hwtrace::analysis
