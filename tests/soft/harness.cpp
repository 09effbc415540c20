#include "soft/harness.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <map>

namespace hwtrace::test {
namespace {

// From lines of "TID ADDRESS".
Flows parse_flows(const std::string& text) {
  std::map<long, Flow> by_thread;
  const char* at = text.c_str();
  for (char* end = nullptr;; at = end) {
    const long tid = std::strtol(at, &end, 10);
    if (end == at) break;
    by_thread[tid].push_back(std::strtoull(end, &end, 16));
  }
  if (at + std::strspn(at, " \n") != text.c_str() + text.size()) {
    throw std::runtime_error("not an instruction: " + std::string(at).substr(0, 200));
  }
  Flows flows;
  for (auto& [tid, flow] : by_thread) flows.push_back(std::move(flow));
  std::ranges::sort(flows, {}, &Flow::size);
  return flows;
}

std::string around(const Flow& flow, std::size_t index) {
  std::string text;
  for (std::size_t i = index - std::min<std::size_t>(index, 4);
       i < std::min(index + 4, flow.size()); ++i) {
    text += fmt::format(" {}{:x}", i == index ? ">" : "", flow[i]);
  }
  return text;
}

}  // namespace

testing::AssertionResult same_flows(const Flows& actual, const Flows& expected) {
  if (expected.empty() || actual.size() != expected.size()) {
    return testing::AssertionFailure() << actual.size() << " threads, not " << expected.size();
  }
  for (std::size_t thread = 0; thread < actual.size(); ++thread) {
    const Flow& flow = actual[thread];
    if (flow == expected[thread]) continue;
    const std::size_t index = std::ranges::mismatch(flow, expected[thread]).in1 - flow.begin();
    return testing::AssertionFailure()
           << "instruction " << index << " of thread " << thread << ":" << around(flow, index)
           << "\nexpected:" << around(expected[thread], index);
  }
  return testing::AssertionSuccess();
}

void TracingTest::build(const std::string& name, const std::string& flags) const {
  const auto source = source_dir() / "tests/soft/programs" / (name + ".c");
  workspace_.output_of(
      fmt::format("cc -O1 -w {} -o {} {}", shell_quoted(source.string()), name, flags));
}

Outcome TracingTest::record(const std::string& options, const std::string& command) const {
  return workspace_.run(
      repeatably(fmt::format("\"$(command -v hwtrace)\" record {} -- {}", options, command)));
}

std::string TracingTest::unprivileged(const std::string& command) const {
  workspace_.output_of("cp \"$(command -v hwtrace)\" . && chmod 777 .");
  return "setpriv --reuid=65534 --regid=65534 --clear-groups " + command;
}

Flows TracingTest::flows_by_hwtrace() const {
  return parse_flows(workspace_.output_of("hwtrace flow --strict --fields tid,ip"));
}

Flows TracingTest::flows_by_perf() const {
  return parse_flows(
      workspace_.output_of("perf script -i hwtrace.data --itrace=i1ie -F tid,ip 2>&1"));
}

Flows TracingTest::flows_by_stepping(const std::string& command) const {
  build("stepper", "");
  workspace_.output_of(repeatably("./stepper steps " + command));
  return parse_flows(read_file(workspace_.path("steps")));
}

Flows TracingTest::record_unchanged(const std::string& options, const std::string& command) const {
  const Outcome untraced = workspace_.run(repeatably(command));
  const Outcome traced = record(options, command);
  EXPECT_EQ(traced.out, untraced.out) << options;
  EXPECT_EQ(traced.status, untraced.status) << options << "\n" << traced.err;
  EXPECT_EQ(untraced.out.find("WRONG"), std::string::npos);
  return flows_by_hwtrace();
}

}  // namespace hwtrace::test
