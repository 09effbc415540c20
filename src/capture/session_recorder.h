#pragma once

#include "capture/controls.h"
#include "capture/file_keeper.h"
#include "capture/recording_file.h"
#include "capture/store.h"

namespace hwtrace::capture {

// The side of a session that its source talks to.
class SessionRecorder final : public Recorder {
 public:
  SessionRecorder(RecordOptions options, SessionHooks hooks, std::string source);

  const RecordOptions& options() const override { return options_; }
  Controls& controls() override { return controls_; }
  const TickRate& rate() override;
  Nanoseconds now() override;
  void begin(const TraceFormat& format) override;
  Buffer& open_buffer(const BufferOwner& owner) override;
  void add(sideband::Record record) override;
  void snapshot(const std::string& reason) override;
  void launched(std::int32_t pid) override;
  void target_ended(int wait_status) override;
  void target_suspended(int signal) override;
  void tell(const std::string& message) override;

  // Null until begin().
  Store* store() const { return begun_ ? store_.get() : nullptr; }
  RecordingFile* file() const { return begun_ ? file_.get() : nullptr; }

  SessionStatus status() const;
  void note(sideband::NoteKind kind, std::string text, std::uint64_t value = 0);
  void finish_file();

 private:
  Store& begun_store() const;

  const RecordOptions options_;
  const SessionHooks hooks_;
  Controls controls_{*this};
  std::once_flag rate_measured_;
  TickRate rate_;
  std::optional<TickRate> trace_rate_;
  std::unique_ptr<RecordingFile> file_;
  std::unique_ptr<Store> store_;
  FileKeeper keeper_{[this](sideband::Record record) { store_->add(std::move(record)); }};
  std::atomic<bool> begun_ = false;
  mutable std::mutex mutex_;
  SessionStatus status_;
  std::int32_t last_crashed_pid_ = -1;
};

// Whether a process that this signal killed has crashed.
bool is_crash_signal(int signal);

}  // namespace hwtrace::capture
