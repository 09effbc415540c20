#pragma once

#include <vector>

#include "flow/scene.h"
#include "hwtrace/read_options.h"

namespace hwtrace::flow {

// A stretch of one stream that decodes on its own: from the first PSB at or after `begin` to the
// first at or after `end`. Neighbours join without loss or repeat.
struct StreamPart {
  std::size_t stream = 0;
  std::uint64_t begin = 0;
  std::uint64_t end = 0;
};

// A unit of work: what these parts ran from `from` up to `to`.
struct Piece {
  std::vector<StreamPart> parts;
  Nanoseconds from = 0;
  Nanoseconds to = end_of_time;
  bool merged = false;            // in time order, not one after the other
  std::uint64_t trace_bytes = 0;  // an estimate, for showing progress
};

enum class Order : std::uint8_t {
  by_stream,  // stream after stream, each in order: enough for counts, and per-thread stacks
  by_time,    // all streams merged
};

// The selected part of a recording, cut into pieces of about `piece_bytes` of trace. Decoding them
// one after the other gives the same flow for any `piece_bytes`, and so do all shards in turn.
// Making one reads little of the trace, and takes no longer for many pieces than for few.
class Plan {
 public:
  Plan(const Scene& scene, const Selection& selection, Order order, std::uint64_t piece_bytes);

  std::size_t size() const { return (end_ - begin_ + piece_bytes_ - 1) / piece_bytes_; }
  Piece operator[](std::size_t index) const;
  std::uint64_t trace_bytes() const { return end_ - begin_; }

 private:
  struct Track {
    StreamPart part;
    std::uint64_t position = 0;  // of `part.begin` on the plan's scale, by stream
    bool divisible = false;
    const Rope* bytes = nullptr;
    Nanoseconds first_time = 0;
    Nanoseconds end_time = end_of_time;
  };
  // By `time`, the tracks together have written about `position` bytes.
  struct Milestone {
    Nanoseconds time;
    double position;
  };

  void select_tracks(const Scene& scene, const Selection& selection);
  void survey(const Scene& scene);
  Nanoseconds time_at(std::uint64_t position) const;

  std::vector<Track> tracks_;
  std::vector<Milestone> milestones_;
  bool merges_ = false;
  Nanoseconds from_;
  Nanoseconds to_;
  // A plan's scale runs over all selected bytes. This shard has those from `begin_` to `end_`.
  std::uint64_t total_ = 0;
  std::uint64_t begin_ = 0;
  std::uint64_t end_ = 0;
  std::uint64_t piece_bytes_;
};

}  // namespace hwtrace::flow
