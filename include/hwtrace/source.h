#pragma once

#include <chrono>
#include <functional>
#include <memory>

#include "hwtrace/record.h"
#include "hwtrace/sideband.h"
#include "hwtrace/trace_format.h"

namespace hwtrace {

namespace capture {
class Controls;
}

// The trace of one thread, CPU or vCPU. One thread at a time writes it; different buffers are
// written in parallel. Writing never throws: when the disk is full the session drops what comes
// and stops the source.
class HWTRACE_API Buffer {
 public:
  virtual ~Buffer() = default;

  // Appends both parts. Together they end between two packets, or are a multiple of 8 bytes long.
  virtual void write(Bytes bytes, Bytes more = {}) = 0;
  // Trace is missing between what was written and what comes next.
  virtual void mark_loss() = 0;
  // The thread has ended. The source must not use the buffer again.
  virtual void close() = 0;
};

struct BufferOwner {
  std::int32_t pid = -1;  // both -1 in a per-CPU buffer
  std::int32_t tid = -1;
  std::int32_t cpu = -1;  // -1 in a per-thread buffer
};

// The session, as its source sees it. Any thread may call it.
class HWTRACE_API Recorder {
 public:
  virtual ~Recorder() = default;

  virtual const RecordOptions& options() const = 0;
  virtual capture::Controls& controls() = 0;  // for the built-in sources

  // This machine's time stamp counter against CLOCK_MONOTONIC, and the time now by that rate.
  virtual const TickRate& rate() = 0;
  virtual Nanoseconds now() = 0;

  // Creates the file. Call it once, when nothing is left to refuse, before all of the following.
  virtual void begin(const TraceFormat& format) = 0;
  virtual Buffer& open_buffer(const BufferOwner& owner) = 0;
  // Records need not come in time order. A crash note makes a flight recorder take a snapshot.
  virtual void add(sideband::Record record) = 0;
  // In a flight recorder: writes out what the buffers hold now, before it returns. It does not
  // call Source::flush(), so bring the buffers that matter up to date first.
  virtual void snapshot(const std::string& reason) = 0;

  // The command runs as this child. If it outlives the tracing, the session waits for it.
  virtual void launched(std::int32_t pid) = 0;
  // The command, or the process attached to, has ended with this status from waitpid().
  virtual void target_ended(int wait_status) = 0;
  // The command has stopped for SIGTSTP, SIGTTIN or SIGTTOU. `hwtrace record` then stops too.
  virtual void target_suspended(int signal) = 0;
  // One line for the user, now.
  virtual void tell(const std::string& message) = 0;
};

// One session's use of a way to trace. The session makes all these calls, and destroys it, on one
// thread, which suits ptrace; a source may run more threads. Its destructor releases the target
// on every path.
class HWTRACE_API Source {
 public:
  virtual ~Source() = default;

  // Launches the command or attaches, and begins tracing. Throws if it cannot.
  virtual void start() = 0;
  // Does the source's work, or waits, for about `timeout` at most. False once the target is gone.
  virtual bool poll(std::chrono::milliseconds timeout) = 0;
  // Brings the buffers up to date: before a snapshot, and when streaming about once a second.
  virtual void flush() = 0;
  // Ends tracing and brings the buffers up to date. A target that is still there runs on untraced.
  // Called once, also after poll() has returned false.
  virtual void stop() = 0;
};

// The options that a source honours. The session refuses the others by name.
struct Capabilities {
  bool command = false;
  bool pid = false;
  bool cpus = false;
  bool vm = false;
  bool domain = false;
  bool kernel = false;
  bool comm = false;
  bool cr3 = false;
  bool cycles = false;   // --timing cycles
  bool periods = false;  // --mtc-period, --cyc-threshold, --psb-period
  bool no_return_compression = false;
  bool no_branches = false;
  bool filter = false;
  bool stop_in = false;
  bool start_stop = false;  // --start-at, --stop-at
  bool snapshot_at = false;
  bool slower_than = false;
  bool buffer_size = false;
  bool agent = false;
  bool arming = false;
};

struct Availability {
  bool usable = false;
  std::string detail;  // what was found, or why it is not usable
  std::string fix;     // a command or a step that makes it usable, if there is one
};

struct SourceType {
  std::string name;
  std::string summary;
  int preference = 0;  // `auto` takes the usable source with the highest; never one with 0
  Capabilities capabilities;
  std::function<Availability()> probe;  // quick, and changes nothing
  std::function<std::unique_ptr<Source>(Recorder&)> create;
  // For `doctor --selftest`, where recording a known command does not suit the source: says what
  // was checked, or throws.
  std::function<std::string()> selftest;
};

// The sources that a session chooses from. Add your own to it.
HWTRACE_API std::vector<SourceType> builtin_sources();

}  // namespace hwtrace
