#include <fmt/core.h>

#include <algorithm>

#include "cli/descriptions.h"
#include "cli/values.h"

namespace hwtrace::cli {
namespace {

// What a value is completed from, in each shell.
struct Completer {
  std::string bash;  // options of compgen; empty for none
  std::string zsh;   // an action of _arguments
};

Completer completer_of(const Option& option) {
  const std::string& value = option.is_positional() ? option.names : option.value_name;
  if (option.arity == Arity::rest) return {"-c", "_normal"};
  if (value.contains('|')) {
    std::string words = value;
    std::ranges::replace(words, '|', ' ');
    return {fmt::format("-W '{}'", words), fmt::format("({})", words)};
  }
  if (value == "DIR") return {"-d", "_files -/"};
  if (value == "PID") return {"-W \"$(cd /proc && echo [0-9]*)\"", "_pids"};
  const bool is_file =
      value.starts_with("FILE") || value == "PATH" || value == "REC" || value.starts_with("PART");
  return is_file ? Completer{"-f", "_files"} : Completer{"", " "};
}

std::string bash_case(const Command& command) {
  std::string names = "--help";
  std::string values;
  std::string operand;
  for (const Option& option : command.options) {
    const std::string reply = completer_of(option).bash;
    if (option.is_positional()) {
      operand = reply;
      continue;
    }
    for (const std::string& name : split_list(option.names)) {
      names += ' ' + name;
      if (option.arity == Arity::flag) continue;
      values += fmt::format("        {}) _hwtrace_reply {}; return ;;\n", name, reply);
    }
  }
  return fmt::format(
      "    {})\n      case $previous in\n{}      esac\n"
      "      if [[ $word == -* ]]; then _hwtrace_reply -W '{}'; else _hwtrace_reply {}; fi\n      "
      ";;\n",
      command.name, values, names, operand);
}

// For a place between single quotes, where `special` characters need a backslash.
std::string zsh_text(std::string_view text, std::string_view special) {
  std::string escaped;
  for (const char c : text) {
    if (special.contains(c)) escaped += '\\';
    escaped += c == '\'' ? std::string("'\\''") : std::string(1, c == '\n' ? ' ' : c);
  }
  return escaped;
}

std::string zsh_specifications(const Option& option) {
  const bool many = option.arity == Arity::repeated || option.arity == Arity::rest;
  const std::string action = completer_of(option).zsh;
  if (option.is_positional()) {
    const char* lead = option.arity == Arity::rest ? "*::" : many ? "*:" : ":";
    return fmt::format(" \\\n      '{}{}:{}'", lead, option.names, action);
  }
  const std::string value = option.arity == Arity::flag
                                ? ""
                                : fmt::format(":{}:{}", zsh_text(option.value_name, ":"), action);
  std::string lines;
  for (const std::string& name : split_list(option.names)) {
    lines += fmt::format(" \\\n      '{}{}[{}]{}'", many ? "*" : "", name,
                         zsh_text(option.help, "[]:\\"), value);
  }
  return lines;
}

}  // namespace

std::string bash_completion(const std::vector<Command>& commands) {
  std::string names;
  std::string cases;
  for (const Command& command : commands) {
    names += command.name + ' ';
    cases += bash_case(command);
  }
  return fmt::format(R"(_hwtrace_reply() {{
  (($#)) || return 0
  [[ $1 != -[fd] ]] || compopt -o filenames 2>/dev/null
  mapfile -t COMPREPLY < <(compgen "$@" -- "$word")
}}

_hwtrace() {{
  local word=$2 previous=$3
  COMPREPLY=()
  if ((COMP_CWORD == 1)); then _hwtrace_reply -W '{}--help --version'; return; fi
  if [[ " ${{COMP_WORDS[*]:0:COMP_CWORD-1}} " == *' -- '* ]]; then _hwtrace_reply -f; return; fi
  case ${{COMP_WORDS[1]}} in
{}  esac
}}

complete -F _hwtrace hwtrace
)",
                     names, cases);
}

std::string zsh_completion(const std::vector<Command>& commands) {
  std::string summaries;
  std::string cases;
  for (const Command& command : commands) {
    summaries += fmt::format("    '{}:{}'\n", command.name, zsh_text(command.summary, ""));
    cases += fmt::format("  {})\n    _arguments -S '--help[Print the options]'", command.name);
    for (const Option& option : command.options) cases += zsh_specifications(option);
    cases += "\n    ;;\n";
  }
  return fmt::format(R"(#compdef hwtrace

if ((CURRENT == 2)); then
  local -a subcommands=(
{}  )
  _describe command subcommands
  return
fi

shift words
((CURRENT--))
case $words[1] in
{}esac
)",
                     summaries, cases);
}

}  // namespace hwtrace::cli
