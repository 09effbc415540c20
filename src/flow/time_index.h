#pragma once

#include <optional>

#include "flow/scene.h"

namespace hwtrace::flow {

// Finds places in a PT stream by time, from the few PSB+ that it has to read for that.
class TimeIndex {
 public:
  struct Point {
    std::uint64_t offset;  // of a PSB
    Nanoseconds time;
  };

  // `index` is the stream's number in the scene.
  TimeIndex(const Scene& scene, std::size_t index, const recording::Stream& stream)
      : scene_(scene), index_(index), stream_(stream) {}

  // What to add to the value of a TSC packet to get the host's whole counter.
  Ticks correction(Ticks packet_value, Nanoseconds about, const CpuState& cpu) const;

  // The first PSB at or after `offset` that has a time.
  std::optional<Point> point_from(std::uint64_t offset) const;
  // The last PSB at or after `offset` whose time is below `time`; `offset` if there is none.
  std::uint64_t last_before(Nanoseconds time, std::uint64_t offset = 0) const;
  // A time that nothing in the stream reaches.
  Nanoseconds end_time() const;

 private:
  const Scene& scene_;
  std::size_t index_;
  const recording::Stream& stream_;
};

}  // namespace hwtrace::flow
