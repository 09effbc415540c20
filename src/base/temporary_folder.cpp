#include "base/temporary_folder.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>

#include "base/fail.h"

namespace hwtrace {
namespace {

std::string temporary_parent() {
  const char* chosen = std::getenv("TMPDIR");
  return chosen != nullptr && *chosen != '\0' ? chosen : "/tmp";
}

}  // namespace

UniqueFd nameless_temporary_file() {
  std::string path = temporary_parent() + "/hwtrace-XXXXXX";
  UniqueFd file(::mkostemp(path.data(), O_CLOEXEC));
  if (file) ::unlink(path.c_str());
  return file;
}

TemporaryFolder::TemporaryFolder() {
  const std::string parent = temporary_parent();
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
