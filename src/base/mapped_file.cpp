#include "base/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/fail.h"
#include "base/unique_fd.h"

namespace hwtrace {

UniqueFd open_regular_file(const std::string& path) {
  // Opening a device can have effects of its own, so look first.
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0) fail_errno("cannot open {}", path);
  if (!S_ISREG(status.st_mode)) fail("cannot read {}: it is not a regular file", path);
  UniqueFd fd(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY));
  if (!fd) fail_errno("cannot open {}", path);
  return fd;
}

std::shared_ptr<const MappedFile> MappedFile::open(const std::string& path) {
  return std::make_shared<const MappedFile>(open_regular_file(path).get(), path);
}

MappedFile::MappedFile(int fd, const std::string& name) {
  struct stat status{};
  if (::fstat(fd, &status) != 0) fail_errno("cannot read {}", name);
  const auto size = static_cast<std::size_t>(status.st_size);
  if (size == 0) return;
  void* data = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, fd, 0);
  if (data == MAP_FAILED) fail_errno("cannot map {}", name);
  bytes_ = {static_cast<const std::uint8_t*>(data), size};
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) ::munmap(const_cast<std::uint8_t*>(bytes_.data()), bytes_.size());
}

}  // namespace hwtrace
