#pragma once

#include "hwtrace/source.h"

namespace hwtrace {

// The session calls these from threads of its own.
struct SessionHooks {
  std::function<void(const std::string& line)> on_message;
  std::function<void(int signal)> on_suspend;  // the command has stopped for job control
};

struct SessionStatus {
  std::string source;
  bool tracing = false;
  std::uint64_t file_size = 0;
  std::uint64_t trace_size = 0;  // of all buffers, also what rings have overwritten
  std::uint64_t buffer_count = 0;
  std::uint64_t snapshots = 0;
  std::uint64_t losses = 0;
  Nanoseconds elapsed = 0;
  std::optional<std::int32_t> command_pid;
  std::optional<int> exit_status;  // of the target, once it has ended: 128 + signal if killed
  int signal = 0;                  // that killed it
};

// A ring in place. The source goes on writing it, so read `position` again after copying.
struct BufferView {
  BufferOwner owner;
  Bytes ring;
  std::uint64_t position = 0;  // bytes ever written; the next goes to position % ring.size()
  std::shared_ptr<const void> keeps_mapped;
};

// One recording in progress. A process may have several, and any thread may call one. All that a
// session holds is released when it is destroyed or its process dies.
class HWTRACE_API Session {
 public:
  // Returns once tracing has begun. Throws UsageError, CommandError or Error if it cannot.
  explicit Session(RecordOptions options, SessionHooks hooks = {},
                   const std::vector<SourceType>& sources = builtin_sources());
  ~Session();

  // Whether tracing has ended and a launched command has exited, after at most `timeout`.
  bool wait_for(std::chrono::milliseconds timeout);
  // Ends tracing, leaves a target that still runs to run on, and completes the file. Throws if the
  // recording failed on the way; what was written until then still opens.
  SessionStatus finish();

  // These two return at once, and are safe in a signal handler.
  void request_stop();
  void request_snapshot();

  SessionStatus status() const;
  // Those of a session with a `ring_size` or without an `output`.
  std::vector<BufferView> buffers() const;
  // The records since the last call, in a session without an `output`.
  std::vector<sideband::Record> take_records();

 private:
  class Core;
  std::unique_ptr<Core> core_;
};

}  // namespace hwtrace
