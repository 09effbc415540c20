#pragma once

#include <algorithm>
#include <vector>

#include "hwtrace/types.h"

namespace hwtrace::flow {

// A value that changes over time. The first one also holds before its time.
template <typename T>
class Timeline {
 public:
  bool empty() const { return entries_.empty(); }
  const T& latest() const { return entries_.back().value; }

  // Calls come in time order.
  void set(Nanoseconds time, const T& value) {
    if (!empty() && latest() == value) return;
    if (!empty() && entries_.back().time >= time) {
      entries_.back().value = value;
    } else {
      entries_.push_back({time, value});
    }
  }

  // Lowers `until` to the time of the next change. There must be a value.
  const T& at(Nanoseconds time, Nanoseconds& until) const {
    const auto next =
        std::ranges::upper_bound(entries_.begin() + 1, entries_.end(), time, {}, &Entry::time);
    if (next != entries_.end()) until = std::min(until, next->time);
    return std::prev(next)->value;
  }

 private:
  struct Entry {
    Nanoseconds time = 0;
    T value;
  };

  std::vector<Entry> entries_;
};

}  // namespace hwtrace::flow
