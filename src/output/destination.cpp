#include <fcntl.h>
#include <sys/stat.h>

#include <filesystem>

#include "base/fail.h"
#include "base/unique_fd.h"
#include "base/write_all.h"
#include "hwtrace/output.h"

namespace hwtrace {
namespace {

void write_whole(int descriptor, std::string_view bytes, const std::string& name) {
  if (write_all(descriptor, bytes)) return;
  if (errno == EPIPE) throw OutputClosed(name + " was closed");
  fail_errno("cannot write {}", name);
}

class DescriptorOutput : public Output {
 public:
  DescriptorOutput(int descriptor, std::string name, UniqueFd owned = {})
      : descriptor_(descriptor), name_(std::move(name)), owned_(std::move(owned)) {}

  void write(std::string_view bytes) override { write_whole(descriptor_, bytes, name_); }

 private:
  int descriptor_;
  std::string name_;
  UniqueFd owned_;
};

// Writes beside the file and renames. Where the system allows, the draft has no name until it is
// whole, so that a killed process leaves nothing behind.
class WholeFileOutput : public Output {
 public:
  explicit WholeFileOutput(const std::string& path) : name_(path) {
    std::error_code unresolved;
    target_ = std::filesystem::weakly_canonical(std::filesystem::absolute(path), unresolved);
    if (unresolved) target_ = path;
    draft_ =
        target_.parent_path() / fmt::format(".hwtrace-{}-{}", ::getpid(), static_cast<void*>(this));
#ifdef O_TMPFILE
    if (::access("/proc/self/fd", X_OK) == 0) {
      fd_.reset(::open(target_.parent_path().c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, mode));
    }
#endif
    if (fd_) return;
    fd_.reset(::open(draft_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode));
    if (!fd_) fail_errno("cannot create {}", name_);
    draft_named_ = true;
  }

  ~WholeFileOutput() override {
    if (draft_named_) ::unlink(draft_.c_str());
  }

  void write(std::string_view bytes) override { write_whole(fd_.get(), bytes, name_); }

  void commit() override {
    if (!draft_named_) {
      const std::string self = fmt::format("/proc/self/fd/{}", fd_.get());
      if (::linkat(AT_FDCWD, self.c_str(), AT_FDCWD, draft_.c_str(), AT_SYMLINK_FOLLOW) != 0) {
        fail_errno("cannot create {}", name_);
      }
      draft_named_ = true;
    }
    if (::close(fd_.release()) != 0 || ::rename(draft_.c_str(), target_.c_str()) != 0) {
      fail_errno("cannot write {}", name_);
    }
    draft_named_ = false;
  }

 private:
  // An answer can reveal as much as its recording.
  static constexpr mode_t mode = 0600;

  std::string name_;
  std::filesystem::path target_;
  std::filesystem::path draft_;
  UniqueFd fd_;
  bool draft_named_ = false;
};

}  // namespace

std::unique_ptr<Output> descriptor_output(int descriptor, std::string name) {
  return std::make_unique<DescriptorOutput>(descriptor, std::move(name));
}

std::unique_ptr<Output> file_output(const std::string& path) {
  struct stat status{};
  const bool names_descriptor = path.starts_with("/dev/std") || path.starts_with("/dev/fd/");
  if (::stat(path.c_str(), &status) != 0 || (S_ISREG(status.st_mode) && !names_descriptor)) {
    return std::make_unique<WholeFileOutput>(path);
  }
  UniqueFd fd(::open(path.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC | O_NOCTTY));
  if (!fd) fail_errno("cannot write {}", path);
  const int descriptor = fd.get();
  return std::make_unique<DescriptorOutput>(descriptor, path, std::move(fd));
}

}  // namespace hwtrace
