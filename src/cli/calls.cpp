#include <memory>

#include "cli/reading.h"
#include "cli/stack_options.h"

namespace hwtrace::cli {
namespace {

Command calls_command() {
  const auto reading = std::make_shared<Reading>();
  const auto options = std::make_shared<CallsOptions>();
  Command command{
      .name = "calls",
      .rank = 50,
      .summary = "Show the call tree, with durations",
      .examples =
          "  hwtrace calls --function main --depth 3\n"
          "  hwtrace calls --min-duration 100us --lines\n"
          "  hwtrace calls --fields duration,stack",
      .options = {
          {"--function", "NAME",
           "Only calls of NAME[@MODULE] and what they call; --depth counts from there",
           Arity::repeated,
           [options](const std::string& name) { options->functions.push_back(name); }},
          modules_option(options->modules),
          depth_option(options->depth),
          min_duration_option(options->min_duration),
          inline_option(*options),
          flag_option("--lines", "Show the source line that made each call", options->lines),
          layout_option(options->rows),
          fields_option(options->rows,
                        "pid tid depth symbol module start duration instructions stack machine "
                        "vcpu cpu comm flags line")}};
  add_reading_options(command, *reading);
  command.run = [reading, options] { return run_reading(*reading, *options, write_calls); };
  return command;
}

const Registration calls_registration(calls_command);

}  // namespace
}  // namespace hwtrace::cli
