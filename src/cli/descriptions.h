#pragma once

#include <string>
#include <vector>

#include "cli/command.h"

// What is installed beside the command, made from the table of commands.
namespace hwtrace::cli {

inline constexpr const char* product_summary =
    "Record every branch; get call traces, timelines, profiles and coverage";
inline constexpr const char* product_examples =
    "  hwtrace record -- ls /\n  hwtrace calls\n  hwtrace calls --help\n";

std::string overview_page(const std::vector<Command>& commands);
std::string manual_page(const Command& command);

std::string bash_completion(const std::vector<Command>& commands);
std::string zsh_completion(const std::vector<Command>& commands);

}  // namespace hwtrace::cli
