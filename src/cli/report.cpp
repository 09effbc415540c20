#include <memory>

#include "cli/reading.h"
#include "cli/stack_options.h"

namespace hwtrace::cli {
namespace {

Command report_command() {
  const auto reading = std::make_shared<Reading>();
  const auto options = std::make_shared<StackOptions>();
  Command command{
      .name = "report",
      .rank = 110,
      .summary = "Write one HTML page with a flame graph, latencies and annotated source",
      .examples = "  hwtrace report -o report.html",
      .options = {inline_option(*options)}};
  add_reading_options(command, *reading);
  reading->delivery.binary = true;
  command.run = [reading, options] { return run_reading(*reading, *options, write_report); };
  return command;
}

const Registration report_registration(report_command);

}  // namespace
}  // namespace hwtrace::cli
