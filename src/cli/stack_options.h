#pragma once

#include "cli/values.h"
#include "hwtrace/answers.h"

// Options that several of the commands about stacks have.
namespace hwtrace::cli {

inline Option inline_option(StackOptions& options) {
  return flag_option("--inline", "Show inlined functions as frames; needs DWARF", options.inlined);
}

inline Option modules_option(std::vector<std::string>& modules) {
  return {"--module", "NAME", "Only this module, by path or file name", Arity::repeated,
          [&modules](const std::string& name) { modules.push_back(name); }};
}

inline Option depth_option(std::optional<unsigned>& depth) {
  return {"--depth", "N", "Only calls down to depth N; the outermost has depth 0", Arity::once,
          [&depth](const std::string& text) { depth = parse_number<unsigned>(text); }};
}

inline Option min_duration_option(Nanoseconds& duration) {
  return {"--min-duration", "TIME", "Only calls that took this long, such as 50us", Arity::once,
          [&duration](const std::string& text) { duration = parse_duration(text); }};
}

inline Option measure_option(std::string help, std::optional<Measure>& by) {
  return choice_option<Measure>("--by", std::move(help), by,
                                {{"time", Measure::time}, {"instructions", Measure::instructions}});
}

inline Option count_option(std::string names, std::string help, unsigned& count,
                           unsigned most = 1'000'000) {
  return {std::move(names), "N", fmt::format("{}; default: {}", help, count), Arity::once,
          [&count, most](const std::string& text) { count = parse_number(text, 0, most); }};
}

}  // namespace hwtrace::cli
