#pragma once

#include <cstddef>
#include <functional>

namespace hwtrace {

// `requested`, or the number of cores if that is 0.
unsigned thread_count(unsigned requested);

// Calls job(index, worker) for each index below `count`, starting them in order, on up to
// `workers` threads. `worker` is below `workers` and names the thread, for state that it keeps
// between jobs. After a job throws no further one starts, and the exception is rethrown here.
void parallel_for(std::size_t count, unsigned workers,
                  const std::function<void(std::size_t index, unsigned worker)>& job);

}  // namespace hwtrace
