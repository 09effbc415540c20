#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <set>

#include "base/unique_fd.h"
#include "hwtrace/sideband.h"

namespace hwtrace::capture {

// Puts into the recording the files that a reader would not find at their paths: those of another
// mount namespace, those deleted or replaced while recording, and JITs' lists of names.
// Safe to use from several threads.
class FileKeeper {
 public:
  using Write = std::function<void(sideband::Record)>;

  explicit FileKeeper(Write write) : write_(std::move(write)) {}

  // Call it while the record's process is still there.
  void see(const sideband::Record& record);
  void finish();

 private:
  void see_file(std::int32_t pid, const sideband::Mapping& mapping);
  void keep_perf_map(std::int32_t pid);
  void keep(const std::string& path, int fd);

  Write write_;
  std::mutex mutex_;
  std::set<std::pair<std::string, std::vector<std::uint8_t>>> seen_;  // paths and build ids
  std::vector<std::pair<std::string, UniqueFd>> held_;
  std::map<std::int32_t, std::string> perf_maps_;  // by pid: where its own would be
  std::uint64_t kept_bytes_ = 0;
};

}  // namespace hwtrace::capture
