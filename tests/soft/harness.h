#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <string>
#include <vector>

#include "support/workspace.h"

namespace hwtrace::test {

// The addresses that one thread ran.
using Flow = std::vector<std::uint64_t>;
// Those of all threads, in an order that does not depend on their ids.
using Flows = std::vector<Flow>;

testing::AssertionResult same_flows(const Flows& actual, const Flows& expected);

class TracingTest : public testing::Test {
 protected:
  // Runs a command at the same addresses each time.
  static std::string repeatably(const std::string& command) {
    return "setarch -R env -i " + command;
  }

  // Compiles programs/NAME.c into ./NAME.
  void build(const std::string& name, const std::string& flags = "-static") const;
  // Writes hwtrace.data.
  Outcome record(const std::string& options, const std::string& command) const;

  // A command that runs as an ordinary user, with ./hwtrace and this folder in its reach.
  std::string unprivileged(const std::string& command) const;

  Flows flows_by_hwtrace() const;
  Flows flows_by_perf() const;
  Flows flows_by_stepping(const std::string& command) const;

  // Expects the output and status of an untraced run, and returns the flows.
  Flows record_unchanged(const std::string& options, const std::string& command) const;

  Workspace workspace_;
};

}  // namespace hwtrace::test
