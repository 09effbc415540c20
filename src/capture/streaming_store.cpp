#include <map>

#include "capture/recording_file.h"
#include "capture/store.h"

namespace hwtrace::capture {
namespace {

class StreamingStore final : public Store {
 public:
  StreamingStore(RecordingFile& file, Recorder& recorder) : file_(file), recorder_(recorder) {}

  Buffer& open_buffer(const BufferOwner& owner) override {
    const recording::StreamPosition stream{buffer_count++, owner.pid, owner.tid, owner.cpu};
    const std::lock_guard lock(mutex_);
    return buffers_.try_emplace(stream.index, *this, stream).first->second;
  }

  void add(sideband::Record record) override { file_.write(record); }

 private:
  // The source's own chunk is the only copy in memory.
  class Drain final : public Buffer {
   public:
    Drain(StreamingStore& store, const recording::StreamPosition& stream)
        : store_(store), stream_(stream) {}

    void write(Bytes bytes, Bytes more) override {
      store_.trace_size += bytes.size() + more.size();
      store_.file_.write_trace(stream_, bytes, more);
    }

    void mark_loss() override {
      ++store_.losses;
      store_.file_.write_loss(stream_, store_.recorder_.now());
    }

    void close() override {
      const std::uint32_t index = stream_.index;
      const std::lock_guard lock(store_.mutex_);
      store_.buffers_.erase(index);
    }

   private:
    StreamingStore& store_;
    recording::StreamPosition stream_;
  };

  RecordingFile& file_;
  Recorder& recorder_;
  std::mutex mutex_;
  std::map<std::uint32_t, Drain> buffers_;
};

}  // namespace

std::unique_ptr<Store> streaming_store(RecordingFile& file, Recorder& recorder) {
  return std::make_unique<StreamingStore>(file, recorder);
}

}  // namespace hwtrace::capture
