#include <termios.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>
#include <mutex>

#include "base/fail.h"
#include "base/units.h"
#include "cli/history.h"
#include "cli/record_options.h"
#include "cli/record_signals.h"
#include "hwtrace/output.h"

namespace hwtrace::cli {
namespace {

constexpr int own_failure_status = 125;
constexpr std::chrono::milliseconds signal_latency(20);
constexpr Nanoseconds progress_interval = 500'000'000;

// Standard error, with one line that shows the size of a growing recording.
class RecordConsole {
 public:
  ~RecordConsole() { clear(); }

  void say(const std::string& line) {
    clear();
    fmt::print(stderr, "hwtrace: {}\n", line);
  }

  // A quiet program, such as a shell at its prompt, keeps the terminal to itself.
  void show_progress(const SessionStatus& status) {
    const Nanoseconds interval = status.elapsed - shown_at_;
    if (interval < progress_interval) return;
    const std::uint64_t rate = (status.trace_size - shown_size_) * 1e9 / interval;
    shown_at_ = status.elapsed;
    shown_size_ = status.trace_size;
    if (tcgetpgrp(STDERR_FILENO) != getpgrp()) return;
    if (status.command_pid && (rate == 0 || !terminal_is_cooked())) return clear();
    // At the right margin, and the cursor goes back to where the program's own output stands.
    const std::string text =
        fmt::format(" hwtrace: {}, {}/s ", size_text(status.file_size), size_text(rate));
    const std::lock_guard lock(mutex_);
    fmt::print(stderr, "\0337\033[K\033[999C\033[{}D{}\0338", text.size(), text);
    showing_ = true;
  }

  void clear() {
    const std::lock_guard lock(mutex_);
    if (std::exchange(showing_, false)) fmt::print(stderr, "\033[K");
  }

 private:
  static bool terminal_is_cooked() {
    termios modes{};
    return tcgetattr(STDERR_FILENO, &modes) == 0 && (modes.c_lflag & ICANON) != 0;
  }

  std::mutex mutex_;
  bool showing_ = false;
  Nanoseconds shown_at_ = 0;
  std::uint64_t shown_size_ = 0;
};

std::string counted(std::uint64_t count, const char* one, const char* many) {
  return fmt::format("{} {}", count, count == 1 ? one : many);
}

void summarise(RecordConsole& console, const RecordOptions& options, const SessionStatus& status) {
  if (options.arming == Arming::arm || options.arming == Arming::disarm) return;
  const std::string path = printable(options.output);
  std::string line = fmt::format("wrote {} to {} in {:.2f} s", size_text(status.file_size), path,
                                 status.elapsed / 1e9);
  if (status.snapshots != 0) line += ", with " + counted(status.snapshots, "snapshot", "snapshots");
  if (status.losses != 0)
    line += ", with " + counted(status.losses, "loss", "losses") + " of trace";
  console.say(line);
  const std::string argument = options.output == RecordOptions().output ? "" : " " + path;
  if (!options.snapshot_at.empty() && status.snapshots == 0) {
    console.say(options.slower_than != 0
                    ? "no call was slow enough, so the recording holds no trace"
                    : "--snapshot-at was never reached, so the recording holds no trace");
  } else if (status.trace_size == 0) {
    console.say("nothing ran that was to be traced, so the recording holds no trace");
  } else if (status.signal != 0) {
    const bool crashed = std::ranges::contains(
        std::array{SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP, SIGSYS}, status.signal);
    if (crashed) fmt::print(stderr, "{}", crash_history(options.output, status.trace_size));
    console.say(fmt::format("the program was killed by signal {} ({}); next: hwtrace history{}",
                            status.signal, strsignal(status.signal), argument));
  } else {
    console.say(fmt::format("next: hwtrace calls{0}, or hwtrace profile{0}", argument));
  }
}

SessionStatus run_session(const RecordOptions& options, RecordConsole& console) {
  RecordSignals signals(options);
  Session session(options,
                  {.on_message = [&](const std::string& line) { console.say(printable(line)); },
                   .on_suspend = RecordSignals::suspend});
  while (!session.wait_for(signal_latency)) {
    signals.deliver(session);
    const SessionStatus status = session.status();
    status.tracing ? console.show_progress(status) : console.clear();
  }
  console.clear();
  return session.finish();
}

int run_record(const RecordOptions& options) {
  if (options.output.empty()) fail_usage("-o needs a file name");
  RecordConsole console;
  try {
    const SessionStatus status = run_session(options, console);
    summarise(console, options, status);
    return status.command_pid ? status.exit_status.value_or(0) : 0;
  } catch (const CommandError& error) {
    console.say(printable(error.what()));
    return error.status();
  }
}

Command record_command() {
  auto options = std::make_shared<RecordOptions>();
  return {.name = "record",
          .rank = 10,
          .summary = "Record every branch of a command, a process, CPUs or a guest",
          .examples =
              "  hwtrace record -- ls -l /usr\n"
              "  hwtrace record --pid 4242 --duration 2s -o server.data\n"
              "  hwtrace record --filter @libz --start-at main -- ./app\n"
              "  hwtrace record --ring 4M --snapshot-at handle --slower-than 5ms -- ./server\n"
              "  hwtrace record --source qemu -- qemu-system-x86_64 -kernel bzImage\n"
              "\nA PLACE is symbol[+offset][@file] or a hex address.\n"
              "A RANGE is a symbol, @file, or PLACE-PLACE without its second PLACE.\n",
          .options = record_options(*options),
          .run = [options] { return run_record(*options); },
          .usage_status = own_failure_status,
          .failure_status = own_failure_status};
}

const Registration record_registration(record_command);

}  // namespace
}  // namespace hwtrace::cli
