#include "output/report.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "analysis/code.h"
#include "output/escape.h"
#include "output/human.h"

// report/script.js reads the rows that are written here.
namespace hwtrace::output {
namespace {

using analysis::Cost;

constexpr std::string_view report_page =
#include "report_page.inc"
    ;
constexpr std::string_view report_data_mark = "REPORT_DATA";

// What a browser shows without delay.
constexpr std::size_t most_report_frames = 100'000;
constexpr std::size_t most_report_threads = 1000;
constexpr std::size_t most_source_bytes = 8 << 20;

std::string json_string(std::string_view text) { return '"' + json_escaped(text) + '"'; }

std::string json_list(const std::vector<std::string>& items) {
  return fmt::format("[{}]", fmt::join(items, ","));
}

std::string json_texts(std::vector<std::string> texts) {
  for (std::string& text : texts) text = json_string(text);
  return json_list(texts);
}

std::uint64_t instructions_in(const SourceCoverage::File& file) {
  std::uint64_t sum = 0;
  for (const auto& [number, line] : file.lines) sum += line.instructions;
  return sum;
}

class ReportData {
 public:
  ReportData(const Report& report, SourceFiles& sources)
      : report_(report),
        profile_(report.profile),
        sources_(sources),
        totals_(profile_.function_totals()),
        costs_(profile_.tree.totals()),
        warnings_(report.warnings) {}

  std::string json() {
    const std::string files = files_json();
    const std::string functions = functions_json();
    const std::string frames = frames_json();
    return fmt::format(
        R"({{"title":{},"timed":{},"whole":{{"time":{},"instructions":{}}},"facts":{},"warnings":{},)"
        R"("threads":{},"guests":{},"functions":{},"frames":{},"files":{}}})",
        json_string(report_.title), profile_.timed, costs_[0].time, costs_[0].instructions,
        facts_json(), json_texts(warnings_), threads_json(), guests_json(), functions, frames,
        files);
  }

 private:
  std::string facts_json() const {
    std::uint64_t calls = 0;
    for (const auto& each : totals_) calls += each.calls;
    std::vector<std::string> facts = {
        json_texts({"Instructions", count_text(costs_[0].instructions)}),
        json_texts({"Calls", count_text(calls)}),
        json_texts({"Functions", count_text(totals_.size())}),
        json_texts({"Threads", count_text(profile_.threads.size())}),
        json_texts({"Source", report_.source})};
    if (profile_.timed)
      facts.insert(facts.begin(), json_texts({"Thread time", duration_text(costs_[0].time)}));
    return json_list(facts);
  }

  std::string threads_json() const {
    std::vector<std::string> rows;
    for (const auto& [title, cost] : profile_.busiest_threads(most_report_threads)) {
      rows.push_back(json_texts(
          {title, profile_.timed ? duration_text(cost.time) : "", count_text(cost.instructions)}));
    }
    return json_list(rows);
  }

  std::string guests_json() const {
    std::vector<std::string> rows;
    rows.reserve(profile_.guests.size());
    for (const auto& [title, runs] : profile_.guests) {
      rows.push_back(json_texts({title, count_text(runs.exits), duration_text(runs.in_guest),
                                 duration_text(runs.in_host)}));
    }
    return json_list(rows);
  }

  // The busiest first.
  std::string functions_json() {
    std::vector<std::uint32_t> order(totals_.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater<>(),
                             [&](std::uint32_t each) { return totals_[each].self.instructions; });
    rows_.resize(order.size());
    std::vector<std::string> rows;
    for (const std::uint32_t number : order) {
      rows_[number] = rows.size();
      const auto& [calls, self, total] = totals_[number];
      const auto& line = report_.beginnings[number];
      const auto file = line ? files_.find(line->file) : files_.end();
      rows.push_back(fmt::format(
          "[{},{},{},{},{},{},{},{},[{}],{},{}]",
          json_string(printable(profile_.functions[number].name)),
          json_string(printable(analysis::file_name_of(profile_.functions[number].module))), calls,
          self.time, self.instructions, total.time, total.instructions,
          report_.lengths[number].longest, fmt::join(report_.lengths[number].by_bits, ","),
          file != files_.end() ? file->second : -1, line ? line->line : 0));
    }
    return json_list(rows);
  }

  double share_of(const Cost& cost) const {
    const auto share = [](std::uint64_t part, std::uint64_t whole) {
      return static_cast<double>(part) / static_cast<double>(whole + 1);
    };
    return std::max(share(cost.time, costs_[0].time),
                    share(cost.instructions, costs_[0].instructions));
  }

  std::string frames_json() {
    double least = -1;
    if (costs_.size() > most_report_frames) {
      std::vector<double> shares(costs_.size());
      std::ranges::transform(costs_, shares.begin(),
                             [&](const Cost& cost) { return share_of(cost); });
      std::ranges::nth_element(shares, shares.begin() + most_report_frames, std::greater<>());
      least = shares[most_report_frames];
      warnings_.push_back(
          fmt::format("the flame graph and the lists of callers hold the {} largest of {} stacks",
                      count_text(most_report_frames), count_text(costs_.size() - 1)));
    }
    std::vector<std::string> rows;
    std::size_t depth = 0;
    const auto enter = [&](std::span<const std::uint32_t> alone) {
      const std::uint32_t number = alone[0];
      if (share_of(costs_[number]) <= least) return false;
      const analysis::CallTree::Node& node = profile_.tree.nodes[number];
      rows.push_back(fmt::format("[{},{},{},{},{}]", ++depth, rows_[node.function], node.calls,
                                 costs_[number].time, costs_[number].instructions));
      return true;
    };
    profile_.tree.walk(profile_.ranks(), enter, [&](std::uint32_t) { --depth; });
    return json_list(rows);
  }

  static std::string lines_json(std::span<const std::string_view> texts,
                                const SourceCoverage::File& file) {
    std::vector<std::string> rows;
    for (const std::string_view text : texts) {
      const auto line = file.lines.find(static_cast<std::uint32_t>(rows.size() + 1));
      const std::string counts =
          line == file.lines.end()
              ? ""
              : fmt::format(",{},{}", line->second.count, line->second.instructions);
      rows.push_back(fmt::format("[{}{}]", json_string(printable_source(text)), counts));
    }
    return json_list(rows);
  }

  std::string files_json() {
    std::multimap<std::uint64_t, const decltype(report_.coverage.files)::value_type*,
                  std::greater<>>
        busiest;
    for (const auto& file : report_.coverage.files)
      busiest.emplace(instructions_in(file.second), &file);
    std::vector<std::string> rows;
    std::size_t bytes = 0;
    std::size_t left_out = 0;
    for (const auto& [instructions, file] : busiest) {
      const auto texts =
          instructions != 0 ? sources_.lines_of(file->first) : std::span<const std::string_view>();
      if (texts.empty()) continue;
      const auto size = static_cast<std::size_t>(texts.back().data() + texts.back().size() -
                                                 texts.front().data());
      if (bytes + size > most_source_bytes) {
        ++left_out;
        continue;
      }
      bytes += size;
      files_[file->first] = static_cast<int>(rows.size());
      rows.push_back(fmt::format(R"({{"path":{},"lines":{}}})", json_string(printable(file->first)),
                                 lines_json(texts, file->second)));
    }
    if (left_out != 0)
      warnings_.push_back(
          fmt::format("left out {} to keep the page small", counted(left_out, "source file")));
    return json_list(rows);
  }

  const Report& report_;
  const analysis::Profile& profile_;
  SourceFiles& sources_;
  std::vector<analysis::Profile::Totals> totals_;
  std::vector<Cost> costs_;
  std::vector<std::string> warnings_;
  std::map<std::string_view, int> files_;
  std::vector<std::size_t> rows_;  // by the profile's function
};

}  // namespace

void write_report(const Report& report, SourceFiles& sources, Output& out) {
  const std::size_t mark = report_page.find(report_data_mark);
  out.write(report_page.substr(0, mark));
  out.write(ReportData(report, sources).json());
  out.write(report_page.substr(mark + report_data_mark.size()));
}

}  // namespace hwtrace::output
