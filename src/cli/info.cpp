#include "hwtrace/info.h"

#include <memory>

#include "cli/reading.h"

namespace hwtrace::cli {
namespace {

Command info_command() {
  const auto reading = std::make_shared<Reading>();
  const auto options = std::make_shared<InfoOptions>();
  reading->without_trace = WithoutTrace::accept;
  Command command{
      .name = "info",
      .rank = 20,
      .summary = "Show what a recording holds: source, threads, guests, modules, sizes and gaps",
      .examples =
          "  hwtrace info\n"
          "  hwtrace info perf.data --sysroot /mnt/target --format json",
      .options = {flag_option("--all", "List every stream, thread and module", options->all),
                  choice_option<bool>("--format", "For people, or JSON Lines", options->json,
                                      {{"text", false}, {"json", true}})}};
  add_reading_options(command, *reading);
  command.run = [reading, options] { return run_reading(*reading, *options, write_info); };
  return command;
}

const Registration info_registration(info_command);

}  // namespace
}  // namespace hwtrace::cli
