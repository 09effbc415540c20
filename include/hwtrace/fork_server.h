#pragma once

#include "hwtrace/source.h"

namespace hwtrace {

// Runs an uninstrumented command again and again for a fuzzer, and gives the edges of each run.
// Each run is a fork of the command as it was at its entry point. Translations and what the decoder
// has learnt stay warm from run to run. Linux x86-64 only; make, use and destroy it on one thread.
class HWTRACE_API ForkServer {
 public:
  // Of the options, the command, the source and those that select code count.
  explicit ForkServer(RecordOptions options,
                      std::function<void(const std::string&)> on_message = {},
                      const std::vector<SourceType>& sources = builtin_sources());
  ~ForkServer();

  // Returns the pid of the next run, which a fuzzer may kill if it takes too long.
  std::int32_t start_run();
  // Lets it run, and adds its edges to an AFL map. Returns its status from waitpid().
  int finish_run(std::span<std::uint8_t> map);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace hwtrace
