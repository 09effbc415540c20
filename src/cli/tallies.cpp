#include <memory>

#include "cli/reading.h"
#include "cli/stack_options.h"

// The commands whose answers add up: profile, coverage and merge.
namespace hwtrace::cli {
namespace {

using Formats = Choices<TallyFormat>;

Formats profile_formats() {
  return {{"table", TallyFormat::table},
          {"folded", TallyFormat::folded},
          {"pprof", TallyFormat::pprof},
          {"bolt", TallyFormat::bolt},
          {"autofdo", TallyFormat::autofdo}};
}

Formats coverage_formats() {
  return {{"summary", TallyFormat::summary},
          {"edges", TallyFormat::edges},
          {"lcov", TallyFormat::lcov},
          {"drcov", TallyFormat::drcov},
          {"afl", TallyFormat::afl}};
}

// "json" and "tsv" stand for the format that has rows.
Option tally_format_option(TallyOptions& options, Delivery& delivery, const Formats& formats) {
  Choices<std::optional<TallyFormat>> choices(formats.begin(), formats.end());
  choices.insert(choices.end(),
                 {{"part", TallyFormat::part}, {"tsv", std::nullopt}, {"json", std::nullopt}});
  Option option =
      choice_option("--format", "A part is input for 'hwtrace merge'", options.format, choices);
  option.apply = [choose = option.apply, &options, &delivery](const std::string& word) {
    choose(word);
    options.rows.layout = word == "json"  ? Layout::json
                          : word == "tsv" ? Layout::tsv
                                          : Layout::text;
    delivery.binary = word == "part" || word == "pprof" || word == "drcov" || word == "afl";
  };
  return option;
}

Option rank_option(TallyOptions& options) {
  return measure_option("What to rank by; a table by instructions needs no stacks, and is fastest",
                        options.by);
}

constexpr const char* table_fields =
    "symbol module calls instructions total_instructions time total_time";
constexpr const char* edge_fields = "from to count module to_module kind";

Command profile_command() {
  const auto reading = std::make_shared<Reading>();
  const auto options = std::make_shared<TallyOptions>();
  Command command{
      .name = "profile",
      .rank = 70,
      .summary = "Show exact counts and times for each function",
      .examples =
          "  hwtrace profile\n"
          "  hwtrace profile --format folded | flamegraph.pl >flames.svg\n"
          "  hwtrace profile --format autofdo -o program.prof",
      .options = {tally_format_option(*options, reading->delivery, profile_formats()),
                  rank_option(*options), modules_option(options->modules), inline_option(*options),
                  flag_option("--per-thread", "Root each stack at its machine, process and thread",
                              options->per_thread),
                  fields_option(options->rows, table_fields)}};
  add_reading_options(command, *reading);
  command.run = [reading, options] { return run_reading(*reading, *options, write_profile); };
  return command;
}

Command coverage_command() {
  const auto reading = std::make_shared<Reading>();
  const auto options = std::make_shared<TallyOptions>();
  Command command{
      .name = "coverage",
      .rank = 90,
      .summary = "Show which code ran",
      .examples =
          "  hwtrace coverage\n"
          "  hwtrace coverage --format lcov -o run.info && genhtml run.info -o html\n"
          "  hwtrace coverage --format edges --module libz",
      .options = {tally_format_option(*options, reading->delivery, coverage_formats()),
                  modules_option(options->modules), fields_option(options->rows, edge_fields)}};
  add_reading_options(command, *reading);
  command.run = [reading, options] { return run_reading(*reading, *options, write_coverage); };
  return command;
}

Command merge_command() {
  struct Merging {
    std::vector<std::string> parts;
    TallyOptions options;
    CodeOptions code;
    Delivery delivery;
  };
  const auto merging = std::make_shared<Merging>();
  Formats formats = coverage_formats();
  for (const auto& format : profile_formats()) formats.push_back(format);
  Command command{
      .name = "merge",
      .rank = 120,
      .summary = "Join the parts of shards, or of many recordings",
      .examples =
          "  parallel hwtrace coverage --shard {}/8 --format part -o {}.part ::: $(seq 8)\n"
          "  hwtrace merge *.part --format lcov -o all.info",
      .options = {
          {"PART", "", "What 'coverage' or 'profile' wrote with --format part", Arity::repeated,
           [merging](const std::string& path) { merging->parts.push_back(path); }},
          tally_format_option(merging->options, merging->delivery, formats),
          rank_option(merging->options),
          modules_option(merging->options.modules),
          fields_option(merging->options.rows, "those of 'coverage' or 'profile'")}};
  add_delivery_options(command, merging->delivery);
  add_code_options(command, merging->code);
  command.run = [merging] {
    std::vector<std::string> inputs = files_of(merging->code);
    inputs.append_range(merging->parts);
    return deliver(merging->delivery, inputs, [&](Output& out, const Progress&) {
      return merge_parts(merging->parts, merging->code, merging->options, out);
    });
  };
  return command;
}

const Registration profile_registration(profile_command);
const Registration coverage_registration(coverage_command);
const Registration merge_registration(merge_command);

}  // namespace
}  // namespace hwtrace::cli
