#include <memory>

#include "cli/reading.h"
#include "hwtrace/answers.h"

// The commands whose answers add up: coverage, profile and merge.
namespace hwtrace::cli {
namespace {

const Choices<TallyFormat>& coverage_formats() {
  static const Choices<TallyFormat> formats = {{"summary", TallyFormat::summary},
                                               {"edges", TallyFormat::edges},
                                               {"drcov", TallyFormat::drcov},
                                               {"afl", TallyFormat::afl}};
  return formats;
}

Command coverage_command() {
  const auto reading = std::make_shared<Reading>();
  const auto options = std::make_shared<TallyOptions>();
  Command command{.name = "coverage",
                  .rank = 90,
                  .summary = "Show which code ran",
                  .examples = "  hwtrace coverage\n  hwtrace coverage --format edges",
                  .options = {choice_option("--format", "Default: summary", options->format,
                                            coverage_formats()),
                              fields_option(options->rows, "from to count module to_module kind")}};
  add_reading_options(command, *reading);
  command.run = [reading, options] { return run_reading(*reading, *options, write_coverage); };
  return command;
}

const Registration coverage_registration(coverage_command);

}  // namespace
}  // namespace hwtrace::cli
