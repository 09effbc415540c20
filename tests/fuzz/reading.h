#pragma once

#include <array>
#include <functional>

#include "base/temporary_folder.h"
#include "hwtrace/answers.h"
#include "hwtrace/info.h"
#include "hwtrace/packets.h"

namespace hwtrace::test {

class Discarded final : public Output {
 public:
  void write(std::string_view /*bytes*/) override {}
};

// Empty at first, and removed at exit.
inline const std::string& scratch_folder() {
  static const TemporaryFolder folder;
  return folder.path();
}

// Runs one of the reading commands, chosen by any number. Only an Error may come of it.
inline void answer(const Trace& trace, std::size_t command) {
  Query query;
  query.threads = 1;
  Discarded out;
  const auto commands = std::to_array<std::function<void()>>({
      [&] { write_info(trace, query, {}, out); },
      [&] { write_packets(trace, query, {}, out); },
      [&] { write_flow(trace, query, {}, out); },
      [&] { write_calls(trace, query, {}, out); },
      [&] { write_coverage(trace, query, {}, out); },
      [&] { write_profile(trace, query, {}, out); },
      [&] { write_history(trace, query, {}, out); },
      [&] { write_timeline(trace, query, {}, out); },
      [&] { write_report(trace, query, {}, out); },
  });
  commands[command % commands.size()]();
}

}  // namespace hwtrace::test
