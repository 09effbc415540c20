#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <vector>

#include "base/parallel.h"

namespace hwtrace {

// Lets the jobs of parallel_in_turns() through one at a time, in the order of their indexes.
// A job works ahead on its own, waits for its turn to hand over the result, and passes the turn on.
class Turns {
 public:
  struct Abandoned {};

  bool has_come(std::size_t index) const { return current_ == index; }

  void wait(std::size_t index) {
    if (has_come(index)) return;
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return has_come(index) || abandoned_; });
    if (!has_come(index)) throw Abandoned{};
  }

  // Each job must call it, after wait().
  void pass() {
    const std::lock_guard lock(mutex_);
    ++current_;
    changed_.notify_all();
  }

  void abandon() {
    const std::lock_guard lock(mutex_);
    abandoned_ = true;
    changed_.notify_all();
  }

 private:
  std::atomic<std::size_t> current_ = 0;
  bool abandoned_ = false;
  std::mutex mutex_;
  std::condition_variable changed_;
};

// As parallel_for(), but a job that throws releases the jobs that wait in `turns`.
inline void parallel_in_turns(std::size_t count, unsigned workers, const std::vector<Turns*>& turns,
                              const std::function<void(std::size_t, unsigned)>& job) {
  parallel_for(count, workers, [&](std::size_t index, unsigned worker) {
    try {
      job(index, worker);
    } catch (const Turns::Abandoned&) {
      // The job that failed reports why.
    } catch (...) {
      for (Turns* each : turns) each->abandon();
      throw;
    }
  });
}

}  // namespace hwtrace
