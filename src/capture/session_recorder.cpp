#include "capture/session_recorder.h"

#include <sys/wait.h>

#include <csignal>

#include "base/fail.h"
#include "capture/clock.h"

namespace hwtrace::capture {

SessionRecorder::SessionRecorder(RecordOptions options, SessionHooks hooks, std::string source)
    : options_(std::move(options)),
      hooks_(std::move(hooks)),
      status_{.source = std::move(source)} {}

const TickRate& SessionRecorder::rate() {
  std::call_once(rate_measured_, [this] { rate_ = measure_tick_rate(); });
  return rate_;
}

// A source may bring its own rate, as perf does with the kernel's.
Nanoseconds SessionRecorder::now() {
  const TickRate& clock = begun_ && trace_rate_ ? *trace_rate_ : rate();
  return clock.to_nanoseconds(read_ticks());
}

void SessionRecorder::begin(const TraceFormat& format) {
  trace_rate_ = format.rate;
  if (!options_.output.empty()) file_ = std::make_unique<RecordingFile>(options_, format);
  store_ = options_.ring_size != 0 ? flight_recorder(file_.get(), format, options_.ring_size)
                                   : streaming_store(*file_, *this);
  begun_ = true;
  add({.what = sideband::Note{.kind = sideband::NoteKind::source, .text = status().source}});
}

Buffer& SessionRecorder::open_buffer(const BufferOwner& owner) {
  return begun_store().open_buffer(owner);
}

void SessionRecorder::add(sideband::Record record) {
  const auto* note = std::get_if<sideband::Note>(&record.what);
  const bool crashed = note != nullptr && note->kind == sideband::NoteKind::crash;
  if (crashed) {
    const std::lock_guard lock(mutex_);
    last_crashed_pid_ = record.task.pid;
  }
  if (file() != nullptr) keeper_.see(record);
  begun_store().add(std::move(record));
  if (crashed) snapshot("crash");
}

void SessionRecorder::snapshot(const std::string& reason) {
  if (!begun_store().snapshot()) return;
  note(sideband::NoteKind::snapshot, reason);
  const std::lock_guard lock(mutex_);
  ++status_.snapshots;
}

void SessionRecorder::launched(std::int32_t pid) {
  const std::lock_guard lock(mutex_);
  status_.command_pid = pid;
}

void SessionRecorder::target_ended(int wait_status) {
  const std::lock_guard lock(mutex_);
  status_.signal = WIFSIGNALED(wait_status) ? WTERMSIG(wait_status) : 0;
  status_.exit_status = status_.signal != 0 ? 128 + status_.signal : WEXITSTATUS(wait_status);
}

void SessionRecorder::target_suspended(int signal) {
  if (hooks_.on_suspend) hooks_.on_suspend(signal);
}

void SessionRecorder::tell(const std::string& message) {
  if (hooks_.on_message) hooks_.on_message(message);
}

SessionStatus SessionRecorder::status() const {
  const std::lock_guard lock(mutex_);
  SessionStatus status = status_;
  if (file() != nullptr) status.file_size = file()->size();
  if (store() != nullptr) {
    status.trace_size = store()->trace_size;
    status.buffer_count = store()->buffer_count;
    status.losses = store()->losses;
  }
  return status;
}

void SessionRecorder::note(sideband::NoteKind kind, std::string text, std::uint64_t value) {
  if (!begun_) return;
  const std::int32_t pid = options_.pid.value_or(status().command_pid.value_or(-1));
  store_->add({now(), {pid, pid}, sideband::Note{kind, value, std::move(text)}});
}

void SessionRecorder::finish_file() {
  const SessionStatus last = status();
  if (last.exit_status) note(sideband::NoteKind::exit_status, "", *last.exit_status);
  const bool crash_is_noted =
      last_crashed_pid_ == options_.pid.value_or(last.command_pid.value_or(0));
  if (is_crash_signal(last.signal) && !crash_is_noted)
    note(sideband::NoteKind::crash, "", last.signal);
  if (file() == nullptr) return;
  keeper_.finish();
  file()->finish(options_.command);
}

Store& SessionRecorder::begun_store() const {
  if (!begun_) fail("the source wrote to its session before it called begin()");
  return *store_;
}

bool is_crash_signal(int signal) {
  return signal == SIGSEGV || signal == SIGBUS || signal == SIGILL || signal == SIGFPE ||
         signal == SIGABRT || signal == SIGTRAP || signal == SIGSYS;
}

}  // namespace hwtrace::capture
