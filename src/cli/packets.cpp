#include "hwtrace/packets.h"

#include <memory>

#include "cli/reading.h"

namespace hwtrace::cli {
namespace {

Command packets_command() {
  const auto reading = std::make_shared<Reading>();
  const auto options = std::make_shared<PacketOptions>();
  Command command{
      .name = "packets",
      .rank = 30,
      .summary = "List the trace packets, one a line",
      .examples =
          "  hwtrace packets\n"
          "  hwtrace packets trace.pt --fields offset,kind,payload",
      .options = {flag_option("--from-start", "Begin at the first byte, not at the first PSB",
                              options->from_start),
                  layout_option(options->rows),
                  fields_option(options->rows, "offset kind payload time stream cpu tid")}};
  add_reading_options(command, *reading);
  command.run = [reading, options] { return run_reading(*reading, *options, write_packets); };
  return command;
}

const Registration packets_registration(packets_command);

}  // namespace
}  // namespace hwtrace::cli
