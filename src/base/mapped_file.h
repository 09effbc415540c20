#pragma once

#include <memory>
#include <string>

#include "base/unique_fd.h"
#include "hwtrace/types.h"

namespace hwtrace {

// Throws for anything but a regular file, and never blocks on a FIFO or a device.
UniqueFd open_regular_file(const std::string& path);

// A regular file, mapped read-only.
class MappedFile {
 public:
  // Throws as open_regular_file() does.
  static std::shared_ptr<const MappedFile> open(const std::string& path);

  // Maps the whole of an open regular file; `name` is for messages.
  MappedFile(int fd, const std::string& name);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  Bytes bytes() const { return bytes_; }

 private:
  Bytes bytes_;
};

}  // namespace hwtrace
