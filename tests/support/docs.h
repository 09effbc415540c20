#pragma once

#include <string>
#include <vector>

#include "support/workspace.h"

namespace hwtrace::test {

// The ```sh blocks of a page, such as "docs/calls.md".
inline std::vector<std::string> shell_blocks(const std::string& page) {
  std::vector<std::string> blocks;
  bool inside = false;
  for (const std::string& line : lines_of(read_file(source_dir() / page))) {
    if (line.starts_with("```")) {
      inside = line == "```sh";
      if (inside) blocks.emplace_back();
    } else if (inside) {
      blocks.back() += line + "\n";
    }
  }
  return blocks;
}

}  // namespace hwtrace::test
