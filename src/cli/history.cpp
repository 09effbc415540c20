#include "cli/history.h"

#include <memory>

#include "cli/reading.h"
#include "cli/stack_options.h"

namespace hwtrace::cli {
namespace {

Command history_command() {
  const auto reading = std::make_shared<Reading>();
  const auto options = std::make_shared<HistoryOptions>();
  Command command{
      .name = "history",
      .rank = 60,
      .summary = "Show the stack at the end of each thread, and what led there",
      .examples =
          "  hwtrace record --ring 1M -- ./crashes; hwtrace history\n"
          "  hwtrace history --tid 4711 --calls 100 --lines 0",
      .options = {
          count_option("--calls", "Show the last N calls", options->calls),
          count_option("--lines", "Show the last N source lines", options->lines),
          flag_option("--system-lines", "Show source lines of the system's libraries too; slower",
                      options->system_lines),
          layout_option(options->rows),
          fields_option(options->rows,
                        "machine vcpu pid tid section index symbol module ip line")}};
  add_reading_options(command, *reading);
  command.run = [reading, options] { return run_reading(*reading, *options, write_history); };
  return command;
}

const Registration history_registration(history_command);

}  // namespace

std::string crash_history(const std::string& path, std::uint64_t trace_bytes) try {
  constexpr std::uint64_t most_trace_bytes = 128 << 20;
  if (trace_bytes > most_trace_bytes) return {};
  StringOutput out;
  write_history(Trace::open(path), {}, {.calls = 8, .lines = 0, .first_thread_only = true}, out);
  return out.text;
} catch (const Error&) {
  return {};  // the recording is whole, and `hwtrace history` will give the reason
}

}  // namespace hwtrace::cli
