#pragma once

#include <atomic>

#include "hwtrace/session.h"

namespace hwtrace::capture {

class RecordingFile;

// Where a session keeps its buffers and sideband. Any thread may call it.
class Store {
 public:
  virtual ~Store() = default;

  virtual Buffer& open_buffer(const BufferOwner& owner) = 0;
  virtual void add(sideband::Record record) = 0;
  // Returns whether there was any trace to write.
  virtual bool snapshot() { return false; }
  virtual std::vector<BufferView> views() const { return {}; }
  virtual std::vector<sideband::Record> take_records() { return {}; }

  std::atomic<std::uint64_t> trace_size = 0;
  std::atomic<std::uint32_t> buffer_count = 0;
  std::atomic<std::uint64_t> losses = 0;
};

// Writes everything to the file as it comes.
std::unique_ptr<Store> streaming_store(RecordingFile& file, Recorder& recorder);
// Keeps the last `ring_size` bytes of each buffer for snapshots. Without a file it keeps the
// sideband too, for take_records().
std::unique_ptr<Store> flight_recorder(RecordingFile* file, const TraceFormat& format,
                                       std::uint64_t ring_size);

}  // namespace hwtrace::capture
