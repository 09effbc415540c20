#include "hwtrace/session.h"

#include <filesystem>
#include <future>

#include "base/fail.h"
#include "capture/clock.h"
#include "capture/process.h"
#include "capture/registry.h"
#include "capture/session_recorder.h"
#include "capture/target.h"

namespace hwtrace {
namespace {

// A request to stop or to take a snapshot waits this long at most.
constexpr std::chrono::milliseconds poll_interval(20);
// A recorder that is killed loses what its source has gathered in about this time.
constexpr Nanoseconds flush_interval = 250'000'000;

}  // namespace

class Session::Core {
 public:
  Core(RecordOptions options, SessionHooks hooks, capture::Choice choice)
      : recorder(std::move(options), std::move(hooks), choice.type.name),
        choice_(std::move(choice)) {
    std::future<void> started = started_.get_future();
    ended = std::async(std::launch::async, [this] { run(); }).share();
    started.get();
  }

  ~Core() { end(); }

  void end() {
    stop_requested = abandoned_ = true;
    ended.wait();
  }

  SessionStatus status() const {
    SessionStatus status = recorder.status();
    const Nanoseconds stopped = stopped_at_;
    status.tracing = stopped == 0;
    status.elapsed = (stopped != 0 ? stopped : capture::monotonic_time()) - started_at_;
    return status;
  }

  capture::SessionRecorder recorder;
  std::atomic<bool> stop_requested = false;
  std::atomic<bool> snapshot_requested = false;

 private:
  void run() {
    std::unique_ptr<Source> source;
    try {
      source = start();
    } catch (...) {
      started_.set_exception(std::current_exception());
      return;
    }
    started_.set_value();
    std::exception_ptr failure;
    try {
      trace(*source);
    } catch (const std::exception& error) {
      failure = std::current_exception();
      recorder.note(sideband::NoteKind::stopped_early, error.what());
    }
    source.reset();
    stopped_at_ = capture::monotonic_time();
    take_last_snapshot();
    report_closed_file();
    await_command();
    recorder.finish_file();
    if (failure) std::rethrow_exception(failure);
    if (const auto* file = recorder.file(); file != nullptr && file->failed()) {
      fail("{}; what was recorded until then opens", file->why_closed());
    }
    recorder.controls().check_all_found();
  }

  std::unique_ptr<Source> start() {
    const RecordOptions& options = recorder.options();
    if (const auto pid = options.pid ? options.pid : options.vm) capture::check_may_trace(*pid);
    if (!options.command.empty()) {
      const std::string program = capture::find_program(options.command[0]);
      if (std::error_code missing; std::filesystem::equivalent(program, options.output, missing)) {
        fail_usage("-o {} names the program itself; choose another file", options.output);
      }
      recorder.controls().check_against(program);
    }
    if (!choice_.reason.empty()) {
      recorder.tell(
          fmt::format("recording with the {} source: {}", choice_.type.name, choice_.reason));
    }
    std::unique_ptr<Source> source = choice_.type.create(recorder);
    source->start();
    started_at_ = capture::monotonic_time();
    return source;
  }

  void trace(Source& source) {
    const RecordOptions& options = recorder.options();
    // Nobody else sees a ring, so it need not be fresh between snapshots.
    const bool flushes = options.ring_size == 0 || options.output.empty();
    Nanoseconds flushed_at = started_at_;
    while (source.poll(time_to_wait()) && !must_stop()) {
      const Nanoseconds now = capture::monotonic_time();
      const bool snapshot = snapshot_requested.exchange(false);
      if (snapshot || (flushes && now - flushed_at >= flush_interval)) {
        source.flush();
        flushed_at = now;
      }
      if (snapshot) recorder.snapshot("request");
    }
    source.stop();
  }

  Nanoseconds time_left() const {
    const Nanoseconds duration = recorder.options().duration;
    if (duration == 0) return end_of_time;
    return duration - std::min(duration, capture::monotonic_time() - started_at_);
  }

  std::chrono::milliseconds time_to_wait() const {
    return std::min(poll_interval, std::chrono::milliseconds(time_left() / 1'000'000 + 1));
  }

  bool must_stop() const {
    const capture::RecordingFile* file = recorder.file();
    return stop_requested || time_left() == 0 || (file != nullptr && file->closed());
  }

  void report_closed_file() {
    const capture::RecordingFile* file = recorder.file();
    if (file == nullptr || !file->closed()) return;
    recorder.note(sideband::NoteKind::stopped_early, file->why_closed());
    recorder.tell(
        fmt::format("tracing has stopped: {}; use --ring or --filter to record less, or -o "
                    "on another disk",
                    file->why_closed()));
  }

  // With a trigger, the end of the run is not what the user is after, unless it is a crash.
  void take_last_snapshot() {
    if (recorder.store() == nullptr) return;
    const bool crashed = capture::is_crash_signal(recorder.status().signal);
    if (crashed || snapshot_requested || recorder.options().snapshot_at.empty()) {
      recorder.snapshot(crashed ? "crash" : snapshot_requested ? "request" : "end");
    }
  }

  void await_command() {
    const SessionStatus status = recorder.status();
    if (!status.command_pid || status.exit_status) return;
    while (capture::poll_child(recorder, *status.command_pid) && !abandoned_) {
      std::this_thread::sleep_for(poll_interval / 4);
    }
  }

  capture::Choice choice_;
  std::promise<void> started_;
  std::atomic<Nanoseconds> started_at_ = 0;
  std::atomic<Nanoseconds> stopped_at_ = 0;
  std::atomic<bool> abandoned_ = false;

 public:
  std::shared_future<void> ended;  // last, since its destructor joins the thread
};

Session::Session(RecordOptions options, SessionHooks hooks,
                 const std::vector<SourceType>& sources) {
  options = capture::checked(std::move(options));
  capture::Choice choice = capture::choose_source(sources, options);
  core_ = std::make_unique<Core>(std::move(options), std::move(hooks), std::move(choice));
}

Session::~Session() = default;

bool Session::wait_for(std::chrono::milliseconds timeout) {
  return core_->ended.wait_for(timeout) == std::future_status::ready;
}

SessionStatus Session::finish() {
  core_->end();
  core_->ended.get();
  return status();
}

void Session::request_stop() { core_->stop_requested = true; }

void Session::request_snapshot() { core_->snapshot_requested = true; }

SessionStatus Session::status() const { return core_->status(); }

std::vector<BufferView> Session::buffers() const {
  const capture::Store* store = core_->recorder.store();
  return store != nullptr ? store->views() : std::vector<BufferView>{};
}

std::vector<sideband::Record> Session::take_records() {
  capture::Store* store = core_->recorder.store();
  return store != nullptr ? store->take_records() : std::vector<sideband::Record>{};
}

}  // namespace hwtrace
