#pragma once

#include "capture/ptrace/thread_trace.h"
#include "capture/soft/emitter.h"

namespace hwtrace::capture::soft {

// Turns the records in a thread's ring into calls of its software unit.
class RingReader {
 public:
  // `plain`: the unit hears of every branch, and none needs a time of its own.
  RingReader(Context context, const Emitter& emitter, Process& process, ThreadTrace& trace,
             std::atomic<std::int64_t>& open_frames, bool plain, Ticks stamp_interval);

  // Empties the ring. The thread must not be running in the cache.
  void rewind();

  // Reads the oldest segment, if the thread has gone on to another.
  bool read_segment();
  unsigned unread_segments() const;

  // What a last record means may depend on what follows: a branch may fault, and a system call may
  // be interrupted before it begins.
  enum class Last : std::uint8_t { keep_all, keep_branch, read };
  void read_to_cursor(Last last);

  // For a stopped thread, after read_to_cursor(Last::keep_all): takes back the record that is left.
  // A branch's outcomes are then at the cursor, and the number of its Origin is returned.
  std::uint32_t take_back();
  std::uint64_t bits_at_cursor() const;

  void add_outcomes(std::uint64_t bits);
  void add_return(Address to);
  void report(Offset site);

 private:
  struct Record {
    std::uint64_t value;
    std::uint64_t tagged;

    unsigned kind() const { return tagged >> 56; }
    Address address() const { return static_cast<std::int64_t>(tagged << 8) >> 8; }
  };

  // Offsets in the context.
  std::size_t cursor() const;
  const Record* record_at(std::size_t offset) const;
  void move_tail(std::size_t offset);

  void read(const Record* from, const Record* end);
  const Record* read_plain_branches(const Record* from, const Record* end);
  void read_event(const Record& record, const Record* following);
  void time_frame(const Site& entry);
  void read_stamp(const Record& record);

  Context context_;
  const Emitter& emitter_;
  Process& process_;
  ThreadTrace& trace_;
  std::atomic<std::int64_t>& open_frames_;
  bool plain_;
  Ticks stamp_interval_;
  std::size_t tail_ = SOFT_RING;
  Ticks last_stamp_ = 0;
  Address return_address_ = 0;
  std::optional<Record> entered_frame_;  // until its Site is reported
  std::optional<Record> open_frame_;     // the last that was timed, until it returns
};

}  // namespace hwtrace::capture::soft
