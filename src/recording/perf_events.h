#pragma once

#include <unordered_map>
#include <vector>

#include "base/cursor.h"
#include "recording/perf_format.h"
#include "recording/sideband.h"

namespace hwtrace::recording::perf {

// Whose a record is, and when it was made. Unknown numbers are -1.
struct Origin {
  Task task;
  Nanoseconds time = 0;
  std::int32_t cpu = -1;
  const Attr* attr = nullptr;
};

struct Sample {
  Origin origin;
  Bytes raw;
  Bytes aux;
};

// The events of a perf.data, which decide the layout of its samples and trailers.
class Events {
 public:
  // `attr` may be shorter or longer than an Attr.
  void add(Bytes attr, Bytes ids);
  void set_guest(std::uint64_t id, VirtualCpu cpu) { guests_[id] = cpu; }

  std::span<const Attr> all() const { return attrs_; }
  // Takes the trailer off `body`.
  Origin take_trailer(Bytes& body, std::uint16_t flags) const;
  Sample read_sample(Bytes body) const;

 private:
  const Attr& attr_of(std::uint64_t id) const;

  std::vector<Attr> attrs_;
  std::unordered_map<std::uint64_t, std::size_t> attr_by_id_;
  std::unordered_map<std::uint64_t, VirtualCpu> guests_;
};

}  // namespace hwtrace::recording::perf
