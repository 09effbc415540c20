#pragma once

#include <atomic>
#include <mutex>

#include "hwtrace/record.h"
#include "recording/perf_writer.h"

namespace hwtrace::capture {

// The writer, shared by a session's threads. Once the disk is nearly full, or a write has failed,
// it drops all but notes; it never throws into a source.
class RecordingFile {
 public:
  RecordingFile(const RecordOptions& options, const TraceFormat& format);

  void write(const sideband::Record& record);
  void write_trace(recording::StreamPosition& stream, Bytes bytes, Bytes more);
  void write_loss(const recording::StreamPosition& stream, Nanoseconds time);
  void finish(const std::vector<std::string>& command_line);

  std::uint64_t size() const { return size_; }
  bool closed() const { return closed_; }
  std::string why_closed() const;
  bool failed() const;  // closed by an error, not in good time

 private:
  template <typename Write>
  void attempt(const Write& write);
  bool has_room_for(std::uint64_t size);
  std::optional<std::uint64_t> free_space() const;

  mutable std::mutex mutex_;
  recording::PerfWriter writer_;
  std::uint64_t reserve_ = 0;
  std::uint64_t checked_up_to_ = 0;  // the file can grow to this size with no new look at the disk
  std::atomic<std::uint64_t> size_ = 0;
  std::atomic<bool> closed_ = false;
  bool failed_ = false;
  std::string why_closed_;
};

}  // namespace hwtrace::capture
