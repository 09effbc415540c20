#include <fmt/core.h>

#include <algorithm>
#include <deque>
#include <map>

#include "base/ring.h"
#include "capture/clock.h"
#include "capture/recording_file.h"
#include "capture/store.h"
#include "pt/sync.h"

namespace hwtrace::capture {
namespace {

// The rings of threads that have ended are kept up to these bounds, newest first.
constexpr std::uint64_t ended_rings_budget = 64 << 20;
constexpr std::size_t max_ended_rings = 1024;
constexpr std::size_t max_held_switches = 1 << 16;  // for each CPU
constexpr std::size_t max_queued_records = 1 << 16;

// A CPU switches tasks all the time, so only its last switches are kept until a snapshot.
struct HeldSwitches {
  struct Entry {
    Nanoseconds time;
    sideband::Task task;
    sideband::Switch change;
  };
  std::deque<Entry> entries;
  bool incomplete = false;
};

class FlightRecorder final : public Store {
 public:
  FlightRecorder(RecordingFile* file, TraceFormat format, std::uint64_t ring_size)
      : file_(file), format_(std::move(format)), ring_size_(ring_size) {}

  Buffer& open_buffer(const BufferOwner& owner) override {
    const recording::StreamPosition stream{buffer_count++, owner.pid, owner.tid, owner.cpu};
    const std::lock_guard lock(mutex_);
    return rings_.try_emplace(stream.index, *this, stream).first->second;
  }

  void add(sideband::Record record) override {
    const auto* change = std::get_if<sideband::Switch>(&record.what);
    if (file_ != nullptr && (change == nullptr || record.task.machine != 0)) {
      return file_->write(record);
    }
    const std::lock_guard lock(mutex_);
    if (file_ == nullptr) return enqueue(std::move(record));
    HeldSwitches& held = switches_[record.cpu];
    held.entries.push_back({record.time, record.task, *change});
    if (held.entries.size() <= max_held_switches) return;
    held.entries.pop_front();
    held.incomplete = true;
  }

  bool snapshot() override {
    if (file_ == nullptr) return false;
    const std::lock_guard lock(mutex_);
    std::map<std::int32_t, Nanoseconds> known_since;
    for (const auto& [cpu, held] : std::exchange(switches_, {})) {
      if (held.incomplete) known_since[cpu] = held.entries.front().time;
      for (const auto& entry : held.entries)
        file_->write({entry.time, entry.task, entry.change, cpu});
    }
    bool wrote = false;
    for (auto& [index, ring] : rings_) wrote |= ring.write_out(known_since[ring.owner().cpu]);
    while (!ended_.empty()) drop_oldest_ended();
    if (const std::uint64_t count = std::exchange(dropped_rings_, 0)) {
      const std::string text =
          fmt::format("the rings of {} threads that had ended were dropped", count);
      file_->write({.what = sideband::Note{.text = text}});
    }
    return wrote;
  }

  std::vector<BufferView> views() const override {
    const std::lock_guard lock(mutex_);
    std::vector<BufferView> all;
    all.reserve(rings_.size());
    for (const auto& [index, ring] : rings_) all.push_back(ring.view());
    return all;
  }

  std::vector<sideband::Record> take_records() override {
    const std::lock_guard lock(mutex_);
    if (dropped_records_ != 0) queue_.push_back({.what = sideband::Lost{dropped_records_}});
    dropped_records_ = 0;
    return std::exchange(queue_, {});
  }

 private:
  class TraceRing final : public Buffer {
   public:
    TraceRing(FlightRecorder& store, const recording::StreamPosition& stream)
        : store_(store), stream_(stream), ring_(store.ring_size_) {}

    void write(Bytes bytes, Bytes more) override {
      store_.trace_size += bytes.size() + more.size();
      const std::lock_guard lock(mutex_);
      ring_.write(bytes);
      ring_.write(more);
    }

    void mark_loss() override {
      const std::lock_guard lock(mutex_);
      whole_since_ = ring_.position();
    }

    void close() override { store_.retire(stream_.index); }

    BufferOwner owner() const { return {stream_.pid, stream_.tid, stream_.cpu}; }

    BufferView view() const {
      const std::lock_guard lock(mutex_);
      return {owner(), ring_.storage(), ring_.position(), ring_.owner()};
    }

    std::uint64_t used() const { return std::min(view().position, store_.ring_size_); }

    // Leaves out trace from before `known_since`, whose task is no longer known.
    bool write_out(Nanoseconds known_since) {
      const std::lock_guard lock(mutex_);
      if (ring_.position() == written_) return false;
      const std::uint64_t start = start_of_snapshot(known_since);
      if (start == ring_.position()) return false;
      const auto [first, second] = ring_.since(start);
      stream_.offset = start;
      store_.file_->write_trace(stream_, first, second);
      written_ = ring_.position();
      return true;
    }

   private:
    // A snapshot begins with a PSB. Where it repeats the end of the last one, readers join them.
    std::uint64_t start_of_snapshot(Nanoseconds known_since) const {
      const std::uint64_t oldest = std::max(ring_.oldest(), whole_since_);
      if (!store_.format_.coresight_units.empty()) return std::max(oldest, written_);
      Rope held;
      for (const Bytes part : ring_.since(oldest)) held.append(part);
      const auto overlap =
          written_ > oldest ? pt::find_psb_before(held, written_ - oldest) : std::nullopt;
      std::uint64_t psb = overlap ? *overlap : pt::find_psb(held, 0);
      while (known_since != 0 && psb < held.size() && time_at(held, psb) < known_since) {
        psb = pt::find_psb(held, psb + 1);
      }
      return oldest + psb;
    }

    Nanoseconds time_at(const Rope& trace, std::uint64_t psb) const {
      const std::optional<Ticks> tsc = pt::read_psb_header(trace, psb).tsc;
      const std::optional<TickRate>& rate = store_.format_.rate;
      return tsc && rate ? rate->to_nanoseconds(pt::full_tsc(*tsc, read_ticks())) : end_of_time;
    }

    FlightRecorder& store_;
    recording::StreamPosition stream_;
    mutable std::mutex mutex_;
    Ring ring_;
    std::uint64_t whole_since_ = 0;
    std::uint64_t written_ = 0;  // where the last snapshot ended
  };

  void enqueue(sideband::Record record) {
    if (queue_.size() < max_queued_records) return queue_.push_back(std::move(record));
    ++dropped_records_;
  }

  void retire(std::uint32_t index) {
    const std::lock_guard lock(mutex_);
    ended_.push_back(index);
    ended_size_ += rings_.at(index).used();
    while (ended_.size() > max_ended_rings ||
           ended_size_ > std::max(ended_rings_budget, ring_size_)) {
      drop_oldest_ended();
      ++dropped_rings_;
    }
  }

  void drop_oldest_ended() {
    ended_size_ -= rings_.at(ended_.front()).used();
    rings_.erase(ended_.front());
    ended_.pop_front();
  }

  RecordingFile* file_;
  const TraceFormat format_;
  const std::uint64_t ring_size_;
  mutable std::mutex mutex_;
  std::map<std::uint32_t, TraceRing> rings_;
  std::deque<std::uint32_t> ended_;
  std::uint64_t ended_size_ = 0;
  std::uint64_t dropped_rings_ = 0;  // since the last snapshot
  std::map<std::int32_t, HeldSwitches> switches_;
  std::vector<sideband::Record> queue_;
  std::uint64_t dropped_records_ = 0;
};

}  // namespace

std::unique_ptr<Store> flight_recorder(RecordingFile* file, const TraceFormat& format,
                                       std::uint64_t ring_size) {
  return std::make_unique<FlightRecorder>(file, format, ring_size);
}

}  // namespace hwtrace::capture
