#pragma once

#include <functional>
#include <string>
#include <vector>

namespace hwtrace::cli {

enum class Arity {
  flag,      // no value; `apply` gets ""
  once,      // one value
  required,  // one value that must be there
  repeated,  // `apply` is called for each value
  rest,      // a positional that takes all that follows, options too
};

// `apply` throws UsageError for a bad value; the option's name is put before its message.
struct Option {
  std::string names;       // "-o,--output", or a positional such as "REC"
  std::string value_name;  // "FILE"
  std::string help;
  Arity arity = Arity::once;
  std::function<void(const std::string&)> apply;

  bool is_positional() const { return !names.starts_with('-'); }
};

// A subcommand as data, from which the parser, help, man pages and completion are made.
struct Command {
  std::string name;
  int rank = 0;  // its place in the list of commands
  std::string summary;
  std::string examples;
  std::vector<Option> options;
  std::function<int()> run;  // returns the exit status
  int usage_status = 2;      // after a UsageError
  int failure_status = 1;    // after any other exception
};

// Each command's file defines one, at namespace scope.
struct Registration {
  explicit Registration(Command (*make)());
};

// By rank.
std::vector<Command> all_commands();

}  // namespace hwtrace::cli
