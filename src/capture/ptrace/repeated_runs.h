#pragma once

#include <mutex>
#include <set>

#include "capture/controls.h"
#include "capture/ptrace/parked_command.h"
#include "hwtrace/source.h"

namespace hwtrace::capture {

// Runs copies of one command, one after the other, and keeps the trace of the last in memory. Any
// source that can trace a process will do. Make, use and destroy it on one thread.
class RepeatedRuns final : private Recorder {
 public:
  RepeatedRuns(RecordOptions options, const std::vector<SourceType>& sources,
               std::function<void(const std::string&)> on_message);
  ~RepeatedRuns() override;

  // Returns the pid of a copy that waits for finish().
  std::int32_t start();
  // Returns its status from waitpid().
  int finish();

  // Those of the last run, but for processes that went on to another program.
  std::vector<Bytes> traces() const;
  const TraceFormat& format() const { return format_; }
  // The Mapping and Code records of the last run, and a hash of them.
  const std::vector<sideband::Record>& code() const { return code_; }
  std::uint64_t code_hash() const { return code_hash_; }

 private:
  class MemoryBuffer;

  const RecordOptions& options() const override { return options_; }
  Controls& controls() override { return controls_; }
  const TickRate& rate() override { return rate_; }
  Nanoseconds now() override;
  void begin(const TraceFormat& format) override { format_ = format; }
  Buffer& open_buffer(const BufferOwner& owner) override;
  void add(sideband::Record record) override;
  void snapshot(const std::string& /*reason*/) override {}
  void launched(std::int32_t /*pid*/) override {}
  void target_ended(int wait_status) override { status_ = wait_status; }
  void target_suspended(int /*signal*/) override {}
  void tell(const std::string& message) override;

  RecordOptions options_;
  SourceType type_;
  std::function<void(const std::string&)> on_message_;
  Controls controls_{*this};
  TickRate rate_;
  TraceFormat format_;
  ParkedCommand parked_;

  std::mutex mutex_;
  std::vector<std::unique_ptr<MemoryBuffer>> buffers_;
  std::size_t buffers_in_use_ = 0;
  std::set<std::int32_t> replaced_;  // processes of this run that have called exec
  std::vector<sideband::Record> code_;
  std::uint64_t code_hash_ = 0;
  // The first records are of the parked command, and so hold for all runs.
  std::set<std::uint64_t> lasting_code_;
  bool has_run_ = false;
  std::size_t copied_bytes_ = 0;
  unsigned messages_ = 0;
  std::optional<int> status_;
  std::unique_ptr<Source> source_;
};

}  // namespace hwtrace::capture
