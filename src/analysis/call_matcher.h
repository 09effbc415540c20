#pragma once

#include <array>
#include <memory>
#include <vector>

#include "analysis/step.h"

namespace hwtrace::analysis {

// Nearly all steps are a call or tail call of a function, perhaps through a stub, or a return to
// where it was called. This folds such steps of a batch into forests, in place.
class CallMatcher {
 public:
  // The batch has room for `batch_size` steps, and it adds its forests to `asides`.
  CallMatcher(Step* batch, std::size_t batch_size, std::vector<Aside>& asides);

  // Folds the steps that were added since the last time, and returns the batch's new end. The
  // result does not depend on how often it is called, but steps should still be in the cache.
  Step* fold(Step* end);
  // After the last fold(). The forests last until the first of the next batch.
  void end_batch();

  const Step* folded_end() const { return cursor_.kept; }

 private:
  // A frame that has not returned yet. The first stands for whichever was on top at the last cut.
  struct Level {
    Address return_address = no_address;
    const Function* body = nullptr;
    WholeCall* first_call = nullptr;  // before any tail call
    WholeCall* callees = nullptr;     // they follow its present call
    Step* entry = nullptr;            // its first step; the next is kept for the forest of callees
    std::uint32_t entry_number = 0;
    // As of the last return to it.
    std::uint32_t step_number = 0;
    std::uint32_t instructions = 0;
    Nanoseconds time = 0;
  };

  // How far it has come. fold() works on a copy, which can stay in registers.
  struct Cursor {
    void begin_level(const Site* to);
    void leave(Ending ending) const;
    void return_to(const Site& to);

    Step* kept = nullptr;  // where the step at hand goes
    Level* top = nullptr;
    WholeCall* next_call = nullptr;
    Nanoseconds now = 0;
    std::uint64_t instructions = 0;  // since the last cut
    std::uint32_t step_number = 0;
    unsigned ways = 0;  // of the transfer
  };

  void begin_batch();
  bool passes_stub(const Cursor& at, const Step& step) const;
  bool arrive(Cursor& at, const Site& to);
  void depart(Cursor& at, const Site* exit);
  void enter(Cursor& at, const Site& to, std::uint8_t flags);
  void add_forest(const Level& level, const WholeCall* end);
  // Ends the forest of each level, and leaves their own steps to the tracker.
  void cut(const Level* top, const WholeCall* end);

  Step* batch_;
  std::vector<Aside>& asides_;
  std::unique_ptr<WholeCall[]> calls_;  // left untouched until they are needed
  std::array<Level, Forest::max_depth> levels_;
  Cursor cursor_;
  Nanoseconds cut_time_ = 0;
  Transfer transfer_;
};

}  // namespace hwtrace::analysis
