#include <memory>

#include "cli/reading.h"
#include "cli/stack_options.h"

namespace hwtrace::cli {
namespace {

Command latency_command() {
  const auto reading = std::make_shared<Reading>();
  const auto options = std::make_shared<LatencyOptions>();
  Command command{
      .name = "latency",
      .rank = 80,
      .summary = "Show how long a function's calls took, and why the slowest were slow",
      .examples =
          "  hwtrace latency handle_request\n"
          "  hwtrace latency malloc@libc --slowest 10",
      .options = {{"FUNCTION", "", "NAME or 0xADDRESS, with an optional @MODULE", Arity::required,
                   [options](const std::string& name) { options->function = name; }},
                  count_option("--slowest", "Explain the N slowest calls", options->slowest, 100),
                  measure_option("What to measure; default: time", options->by),
                  inline_option(*options),
                  layout_option(options->rows),
                  fields_option(options->rows, "calls total min p50 p90 p99 p999 max callee")}};
  add_reading_options(command, *reading);
  command.run = [reading, options] { return run_reading(*reading, *options, write_latency); };
  return command;
}

const Registration latency_registration(latency_command);

}  // namespace
}  // namespace hwtrace::cli
