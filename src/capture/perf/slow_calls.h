#pragma once

#include <linux/perf_event.h>

#include <map>
#include <vector>

#include "hwtrace/types.h"

namespace hwtrace::capture::perf {

// A thread has come to a breakpoint.
struct Hit {
  Nanoseconds time = 0;
  std::int32_t tid = 0;
  Address ip = 0;
  Address stack = 0;
  Address return_address = 0;  // if a function begins there
};

// Makes a breakpoint's samples hold all of that, and reads one.
void ask_for_hits(perf_event_attr& breakpoint);
Hit read_hit(Bytes sample);

// Times calls, from a hit where a function begins to one at its return address. That address is
// watched only once a call has shown it, so quick calls may never be seen to end.
class SlowCalls {
 public:
  explicit SlowCalls(Nanoseconds limit) : limit_(limit) {}

  // Give hits in order of time.
  void enter(const Hit& hit);
  // Whether it ends a call that took longer than the limit.
  bool leave(const Hit& hit);
  void forget(std::int32_t tid) { open_.erase(tid); }

  // Where open calls will return to, those of the oldest first; `most` of them at most.
  std::vector<Address> awaited(std::size_t most) const;

 private:
  Nanoseconds limit_;
  std::map<std::int32_t, std::vector<Hit>> open_;  // for each thread, the outermost first
};

}  // namespace hwtrace::capture::perf
