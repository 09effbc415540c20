#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "base/temporary_folder.h"

namespace hwtrace::test {

std::filesystem::path source_dir();
std::filesystem::path build_dir();
// Third-party traces: $HWTRACE_CORPUS, or shared/corpus beside the repository.
std::filesystem::path corpus_dir();

#define SKIP_WITHOUT_CORPUS() \
  if (!std::filesystem::exists(::hwtrace::test::corpus_dir())) GTEST_SKIP() << "no corpus"

std::string read_file(const std::filesystem::path& path);
std::vector<std::string> split(std::string_view text, char separator);
// Without the empty one after the last newline.
std::vector<std::string> lines_of(std::string_view text);
std::string shell_quoted(std::string_view word);

struct Outcome {
  int status = 0;  // 128 + signal if it was killed
  std::string out;
  std::string err;
};

// A temporary folder to run commands in.
class Workspace {
 public:
  Workspace();

  std::filesystem::path path(std::string_view name = "") const {
    return std::filesystem::path(folder_.path()) / name;
  }
  std::filesystem::path write(std::string_view name, std::string_view content) const;

  // Runs a bash script here, with pipefail, an empty HOME, and the built hwtrace first in PATH.
  Outcome run(std::string_view script) const;
  // The standard output of a script that must succeed; throws with its messages otherwise.
  std::string output_of(std::string_view script) const;

 private:
  TemporaryFolder folder_;
};

}  // namespace hwtrace::test
