#pragma once

#include <cstdlib>
#include <filesystem>

#include "hwtrace/answers.h"
#include "hwtrace/info.h"

namespace hwtrace::test {

class Discarded final : public Output {
 public:
  void write(std::string_view /*bytes*/) override {}
};

// Empty at first, and removed at exit.
inline const std::string& scratch_folder() {
  static const struct Folder {
    Folder() : path(std::filesystem::temp_directory_path() / "hwtrace-fuzz-XXXXXX") {
      if (mkdtemp(path.data()) == nullptr) std::abort();
    }
    ~Folder() {
      std::error_code ignored;
      std::filesystem::remove_all(path, ignored);
    }
    std::string path;
  } folder;
  return folder.path;
}

// Takes a recording through the sideband, the code that it names and its decoder.
// Only an Error may come of it.
template <typename Open>
void read_all_of(Open open) try {
  const Trace trace = open();
  Query query;
  query.threads = 1;
  Discarded out;
  write_info(trace, query, {}, out);
  write_coverage(trace, query, {}, out);
} catch (const Error&) {
  return;
}

}  // namespace hwtrace::test
