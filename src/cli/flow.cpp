#include <memory>

#include "cli/reading.h"
#include "hwtrace/answers.h"

namespace hwtrace::cli {
namespace {

Command flow_command() {
  const auto reading = std::make_shared<Reading>();
  const auto options = std::make_shared<FlowOptions>();
  Command command{
      .name = "flow",
      .rank = 40,
      .summary = "List the executed instructions in order",
      .examples =
          "  hwtrace flow --source\n"
          "  hwtrace flow --branches --fields ip,target,kind\n"
          "  hwtrace flow trace.pt --elf ./program --events",
      .options = {
          flag_option("--branches", "Only the branches that were taken", options->branches),
          flag_option("--events", "Also interrupts, gaps and other events", options->events),
          flag_option("--source", "Show each source line before its instructions", options->source),
          layout_option(options->rows),
          fields_option(options->rows,
                        "ip target kind time cpu pid tid comm machine vcpu symbol module line asm "
                        "detail taken")}};
  add_reading_options(command, *reading);
  command.run = [reading, options] { return run_reading(*reading, *options, write_flow); };
  return command;
}

const Registration flow_registration(flow_command);

}  // namespace
}  // namespace hwtrace::cli
