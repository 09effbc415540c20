#include "cli/command.h"

#include <algorithm>

namespace hwtrace::cli {
namespace {

std::vector<Command (*)()>& makers() {
  static std::vector<Command (*)()> registered;
  return registered;
}

}  // namespace

Registration::Registration(Command (*make)()) { makers().push_back(make); }

std::vector<Command> all_commands() {
  std::vector<Command> commands;
  for (const auto make : makers()) commands.push_back(make());
  std::ranges::sort(commands, {}, &Command::rank);
  return commands;
}

}  // namespace hwtrace::cli
