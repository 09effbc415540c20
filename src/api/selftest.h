#pragma once

#include <string>

#include "hwtrace/session.h"

namespace hwtrace {

// A temporary folder for a selftest's files.
class SelftestFolder {
 public:
  SelftestFolder();
  SelftestFolder(const SelftestFolder&) = delete;
  SelftestFolder& operator=(const SelftestFolder&) = delete;
  ~SelftestFolder();

  std::string operator/(const char* name) const { return path_ + '/' + name; }

 private:
  std::string path_;
};

// Waits for the session's command, and throws unless it succeeded.
SessionStatus finish_selftest(Session& session);

std::string run_qemu_selftest(const SourceType& source);

}  // namespace hwtrace
