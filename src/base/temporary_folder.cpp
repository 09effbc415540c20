#include "base/temporary_folder.h"

#include <unistd.h>

#include <cstdlib>
#include <filesystem>

#include "base/fail.h"

namespace hwtrace {

TemporaryFolder::TemporaryFolder() {
  const char* chosen = std::getenv("TMPDIR");
  const std::string parent = chosen != nullptr && *chosen != '\0' ? chosen : "/tmp";
  path_ = parent + "/hwtrace-XXXXXX";
  if (::mkdtemp(path_.data()) == nullptr) {
    fail_errno("cannot create a folder in {} (TMPDIR chooses another)", parent);
  }
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace hwtrace
