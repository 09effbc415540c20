#pragma once

#include <csignal>
#include <vector>

#include "base/helper_process.h"
#include "hwtrace/session.h"

namespace hwtrace::cli {

// Makes signals to `hwtrace record` act as they would on the untraced command. One at a time.
class RecordSignals {
 public:
  // Before the session starts, so that nothing is lost in between.
  explicit RecordSignals(const RecordOptions& options);
  ~RecordSignals();

  // Acts on the signals that have come since the last call.
  void deliver(Session& session);

  // Stops this process as `signal` does by default, and returns once it is continued.
  static void suspend(int signal);

 private:
  void catch_signal(int signal, bool even_if_ignored);
  bool group_got(int signal);

  bool has_command_;
  bool has_ring_;
  // A process in our group, to tell a signal to the whole group from one to us alone.
  HelperProcess witness_;
  std::uint64_t witnessed_ = 0;  // a bit for each signal
  std::vector<std::pair<int, struct sigaction>> previous_;
};

}  // namespace hwtrace::cli
