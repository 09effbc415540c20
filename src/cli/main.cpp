#include <CLI/CLI.hpp>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <utility>

#include "cli/command.h"
#include "cli/descriptions.h"
#include "hwtrace/error.h"

namespace hwtrace::cli {
namespace {

void declare(CLI::App& parser, const Option& option) {
  CLI::Option* declared = option.arity == Arity::flag
                              ? parser.add_flag(option.names)
                              : parser.add_option(option.names)->type_name(option.value_name);
  declared->description(option.help);
  if (option.arity == Arity::required) declared->required();
  if (option.arity == Arity::repeated && declared->nonpositional()) {
    declared->take_all();
  } else if (option.arity == Arity::repeated || option.arity == Arity::rest) {
    declared->expected(0, -1)->allow_extra_args();
  }
  if (option.arity == Arity::rest) parser.positionals_at_end();
}

void apply_options(const CLI::App& parser, const Command& command) {
  for (const Option& option : command.options) {
    const CLI::Option* parsed = parser.get_option(option.names.substr(0, option.names.find(',')));
    try {
      for (const std::string& value : parsed->results()) {
        option.apply(option.arity == Arity::flag ? "" : value);
      }
    } catch (const UsageError& error) {
      throw UsageError(parsed->get_name() + ": " + error.what());
    }
  }
}

int complain(const std::string& message, int status) {
  std::cerr << "hwtrace: " << message << '\n';
  return status;
}

int run_command(const Command& command, int argc, char** argv) {
  CLI::App parser(command.summary, "hwtrace " + command.name);
  parser.footer("Examples:\n" + command.examples);
  for (const Option& option : command.options) declare(parser, option);
  try {
    parser.parse(argc, argv);
    apply_options(parser, command);
    return command.run();
  } catch (const CLI::Success& help) {
    return parser.exit(help);
  } catch (const CLI::ParseError& error) {
    return complain(std::string(error.what()) + "; see 'hwtrace " + command.name + " --help'",
                    command.usage_status);
  } catch (const UsageError& error) {
    return complain(error.what(), command.usage_status);
  } catch (const std::exception& error) {
    return complain(error.what(), command.failure_status);
  }
}

void print_overview(std::ostream& out, const std::vector<Command>& commands) {
  out << product_summary << ".\nUsage: hwtrace COMMAND [OPTIONS]\n\nCommands:\n";
  for (const Command& command : commands) {
    out << "  " << std::left << std::setw(10) << command.name << command.summary << '\n';
  }
  out << "\nExamples:\n" << product_examples;
}

// The build calls this for the files that it installs.
void describe_into(const std::filesystem::path& folder, const std::vector<Command>& commands) {
  std::filesystem::create_directories(folder / "man1");
  const auto write = [&](const std::string& name, const std::string& text) {
    if (!(std::ofstream(folder / name) << text << std::flush)) {
      throw Error("cannot write " + (folder / name).string());
    }
  };
  write("hwtrace.bash", bash_completion(commands));
  write("_hwtrace", zsh_completion(commands));
  for (const Command& command : commands) {
    write("man1/hwtrace-" + command.name + ".1", manual_page(command));
  }
  write("man1/hwtrace.1", overview_page(commands));
}

int run(int argc, char** argv) {
  const std::vector<Command> commands = all_commands();
  if (argc < 2) {
    print_overview(std::cerr, commands);
    return 2;
  }
  std::string help_option = "--help";
  if (argc == 3 && std::string_view(argv[1]) == "help") {
    argv[1] = std::exchange(argv[2], help_option.data());
  }
  const std::string name = argv[1];
  if (name == "--help" || name == "-h" || name == "help") {
    print_overview(std::cout, commands);
    return 0;
  }
  if (name == "--version") {
    std::cout << "hwtrace " HWTRACE_VERSION "\n";
    return 0;
  }
  if (name == "--describe-into" && argc == 3) {
    describe_into(argv[2], commands);
    return 0;
  }
  const auto command = std::ranges::find(commands, name, &Command::name);
  if (command == commands.end()) {
    return complain("there is no command '" + name + "'; see 'hwtrace --help'", 2);
  }
  return run_command(*command, argc - 1, argv + 1);
}

}  // namespace
}  // namespace hwtrace::cli

int main(int argc, char** argv) try {
  const int status = hwtrace::cli::run(argc, argv);
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
    throw hwtrace::Error("cannot write standard output");
  }
  return status;
} catch (const std::exception& error) {
  return hwtrace::cli::complain(error.what(), 1);
}
