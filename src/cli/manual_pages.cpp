#include <fmt/core.h>

#include "cli/descriptions.h"
#include "cli/values.h"

namespace hwtrace::cli {
namespace {

constexpr const char* overview_text = R"(.SH DESCRIPTION
.B hwtrace record
writes every branch that a process, a kernel or a virtual machine takes to a recording, in the
format of perf.data.
It uses Intel PT or Arm CoreSight where they are usable, and a software source elsewhere.
The other commands read a recording: one of hwtrace or perf, a raw Intel PT trace, the output of
simple\-pt, or a CoreSight snapshot.
)";

constexpr const char* status_text = R"(.SH EXIT STATUS
.B record
exits with the program's status, or 128 plus its signal; with 125 for a failure of its own; and with
126 or 127 as a shell does.
.PP
A command that reads a recording exits with 0 when it has a result, 1 when the input cannot be read
or nothing in it decodes, 2 for a wrong call, and 3 under
.B \-\-strict
when there was a gap.
)";

// Each line begins with a character of no width, so that none is read as a request.
std::string roff(std::string_view text) {
  std::string escaped = "\\&";
  for (const char c : text) {
    switch (c) {
      case '\\':
        escaped += "\\e";
        break;
      case '-':
        escaped += "\\-";
        break;
      case '\'':
        escaped += "\\(aq";
        break;
      default:
        escaped += c == '\n' ? std::string("\n\\&") : std::string(1, c);
    }
  }
  return escaped;
}

std::string page_heading(const std::string& name, const std::string& summary) {
  return fmt::format(".TH {0} 1 \"\" \"hwtrace {1}\"\n.SH NAME\n{0} \\- {2}\n", name,
                     HWTRACE_VERSION, roff(summary));
}

std::string examples_section(const std::string& examples) {
  return fmt::format(".SH EXAMPLES\n.EX\n{}\n.EE\n", roff(examples));
}

std::string operands_of(const Command& command) {
  std::string text;
  for (const Option& option : command.options) {
    if (!option.is_positional()) continue;
    const bool many = option.arity == Arity::repeated || option.arity == Arity::rest;
    text += fmt::format(fmt::runtime(option.arity == Arity::required ? " {}{}{}" : " [{}{}{}]"),
                        option.arity == Arity::rest ? "-- " : "", option.names, many ? "..." : "");
  }
  return text;
}

std::string option_entry(const Option& option) {
  std::string names;
  for (const std::string& name : split_list(option.names)) {
    names += fmt::format("{}\\fB{}\\fR", names.empty() ? "" : ", ", roff(name));
  }
  return fmt::format(".TP\n{} \\fI{}\\fR\n{}\n", names, roff(option.value_name), roff(option.help));
}

}  // namespace

std::string overview_page(const std::vector<Command>& commands) {
  std::string page = page_heading("hwtrace", product_summary) +
                     ".SH SYNOPSIS\n.B hwtrace\nCOMMAND [OPTIONS]\n" + overview_text +
                     ".SH COMMANDS\n";
  for (const Command& command : commands) {
    page += fmt::format(".TP\n.BR hwtrace\\-{} (1)\n{}\n", command.name, roff(command.summary));
  }
  return page + status_text + examples_section(product_examples) +
         ".SH SEE ALSO\n.BR hwtrace\\-agent (1),\n.BR perf\\-intel\\-pt (1)\n";
}

std::string manual_page(const Command& command) {
  std::string page = page_heading("hwtrace-" + command.name, command.summary) +
                     fmt::format(".SH SYNOPSIS\n.B hwtrace {}\n[OPTIONS]{}\n.SH OPTIONS\n",
                                 command.name, roff(operands_of(command)));
  for (const Option& option : command.options) page += option_entry(option);
  return page + examples_section(command.examples) + ".SH SEE ALSO\n.BR hwtrace (1)\n";
}

}  // namespace hwtrace::cli
