#pragma once

#include <string>
#include <string_view>

#include "base/unique_fd.h"

namespace hwtrace {

// A new private folder in TMPDIR, which is removed with all that it holds.
class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  const std::string& path() const { return path_; }
  std::string operator/(std::string_view name) const { return (path_ + '/').append(name); }

 private:
  std::string path_;
};

// A new private file in TMPDIR. It has no name, so a killed process leaves nothing behind.
// Not open, with errno set, if it fails.
UniqueFd nameless_temporary_file();

}  // namespace hwtrace
