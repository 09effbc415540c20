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
      .options = {count_option("--calls", "Show the last N calls", options->calls),
                  count_option("--lines", "Show the last N source lines", options->lines),
                  layout_option(options->rows),
                  fields_option(options->rows,
                                "machine vcpu pid tid section index symbol module ip line")}};
  add_reading_options(command, *reading);
  command.run = [reading, options] { return run_reading(*reading, *options, write_history); };
  return command;
}

const Registration history_registration(history_command);

}  // namespace
}  // namespace hwtrace::cli
