#include <memory>

#include "cli/reading.h"
#include "cli/stack_options.h"

namespace hwtrace::cli {
namespace {

Command timeline_command() {
  const auto reading = std::make_shared<Reading>();
  const auto options = std::make_shared<TimelineOptions>();
  Command command{
      .name = "timeline",
      .rank = 100,
      .summary = "Write a timeline for Perfetto's viewer",
      .examples =
          "  hwtrace timeline -o run.pftrace    # then open it at ui.perfetto.dev\n"
          "  hwtrace timeline -o zoom.pftrace --tid 4711 --time 8.20s..8.25s",
      .options = {
          depth_option(options->depth),
          min_duration_option(options->min_duration),
          {"--max-size", "SIZE", "Drop the shortest slices to fit SIZE; default: 16M", Arity::once,
           [options](const std::string& text) { options->max_size = parse_size(text); }},
          flag_option("--keep-waits", "Leave waits for the recorder on the time axis",
                      options->keep_waits),
          inline_option(*options)}};
  add_reading_options(command, *reading);
  reading->delivery.binary = true;
  command.run = [reading, options] { return run_reading(*reading, *options, write_timeline); };
  return command;
}

const Registration timeline_registration(timeline_command);

}  // namespace
}  // namespace hwtrace::cli
