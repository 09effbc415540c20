#include "support/workspace.h"

#include <sys/wait.h>

#include <cstdlib>
#include <fstream>

#include "base/bytes.h"
#include "base/fail.h"
#include "base/mapped_file.h"

namespace hwtrace::test {

namespace fs = std::filesystem;

fs::path source_dir() { return SOURCE_DIR; }
fs::path build_dir() { return BUILD_DIR; }

fs::path corpus_dir() {
  const char* chosen = std::getenv("HWTRACE_CORPUS");
  return chosen != nullptr ? fs::path(chosen) : source_dir().parent_path() / "shared/corpus";
}

std::string read_file(const fs::path& path) {
  return std::string(as_text(MappedFile::open(path)->bytes()));
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> words;
  for (std::size_t begin = 0; begin <= text.size(); begin += words.back().size() + 1) {
    words.emplace_back(text.substr(begin, text.find(separator, begin) - begin));
  }
  return words;
}

std::vector<std::string> lines_of(std::string_view text) {
  std::vector<std::string> lines = split(text, '\n');
  if (lines.back().empty()) lines.pop_back();
  return lines;
}

std::string shell_quoted(std::string_view word) {
  std::string quoted = "'";
  for (const char c : word) quoted += c == '\'' ? std::string("'\\''") : std::string(1, c);
  return quoted + "'";
}

Workspace::Workspace() { fs::create_directory(path(".home")); }

fs::path Workspace::write(std::string_view name, std::string_view content) const {
  fs::create_directories(path(name).parent_path());
  std::ofstream(path(name), std::ios::binary) << content;
  return path(name);
}

Outcome Workspace::run(std::string_view script) const {
  const std::string command = fmt::format(
      "cd {} && HOME=$PWD/.home PATH={}:$PATH bash -o pipefail -c {} </dev/null >.out 2>.err",
      shell_quoted(folder_.path()), shell_quoted(build_dir().string()), shell_quoted(script));
  const int status = std::system(command.c_str());
  return {WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status), read_file(path(".out")),
          read_file(path(".err"))};
}

std::string Workspace::output_of(std::string_view script) const {
  Outcome outcome = run(script);
  if (outcome.status != 0) fail("`{}` exited with {}:\n{}", script, outcome.status, outcome.err);
  return std::move(outcome.out);
}

}  // namespace hwtrace::test
