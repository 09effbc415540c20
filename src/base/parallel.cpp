#include "base/parallel.h"

#include <algorithm>
#include <atomic>
#include <boost/asio/post.hpp>
#include <boost/asio/thread_pool.hpp>
#include <exception>
#include <thread>
#include <vector>

namespace hwtrace {

unsigned thread_count(unsigned requested) {
  return requested != 0 ? requested : std::max(1U, std::thread::hardware_concurrency());
}

void parallel_for(std::size_t count, unsigned workers,
                  const std::function<void(std::size_t, unsigned)>& job) {
  workers = static_cast<unsigned>(std::clamp<std::size_t>(count, 1, std::max(1U, workers)));
  std::atomic<std::size_t> next = 0;
  std::vector<std::exception_ptr> failures(workers);
  const auto work = [&](unsigned worker) {
    try {
      for (std::size_t index = next++; index < count; index = next++) job(index, worker);
    } catch (...) {
      failures[worker] = std::current_exception();
      next = count;
    }
  };

  boost::asio::thread_pool pool(workers - 1);
  for (unsigned worker = 1; worker < workers; ++worker) {
    boost::asio::post(pool, [&work, worker] { work(worker); });
  }
  work(0);
  pool.join();
  for (const std::exception_ptr& failure : failures) {
    if (failure) std::rethrow_exception(failure);
  }
}

}  // namespace hwtrace
