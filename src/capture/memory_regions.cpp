#include <algorithm>
#include <array>
#include <cinttypes>
#include <fstream>

#include "base/bytes.h"
#include "base/fail.h"
#include "capture/process.h"

#if defined(__FreeBSD__)
#include <sys/param.h>
#include <sys/sysctl.h>
#include <sys/user.h>
#endif

namespace hwtrace::capture {

#if defined(__FreeBSD__)

// FreeBSD has no /proc. Its entries are packed: each ends where its path does.
std::vector<MemoryRegion> memory_regions(std::int32_t pid) {
  const std::array<int, 4> name = {CTL_KERN, KERN_PROC, KERN_PROC_VMMAP, pid};
  std::size_t size = 0;
  if (sysctl(name.data(), name.size(), nullptr, &size, nullptr, 0) != 0) return {};
  std::vector<std::uint8_t> entries(size *= 2);
  if (sysctl(name.data(), name.size(), entries.data(), &size, nullptr, 0) != 0) return {};
  std::vector<MemoryRegion> regions;
  for (std::size_t at = 0; at < size && load<int>(&entries[at]) > 0;
       at += load<int>(&entries[at])) {
    kinfo_vmentry entry{};
    std::memcpy(&entry, &entries[at], std::min<std::size_t>(load<int>(&entries[at]), sizeof entry));
    regions.push_back({.start = entry.kve_start,
                       .end = entry.kve_end,
                       .file_offset = entry.kve_offset,
                       .inode = entry.kve_vn_fileid,
                       .readable = (entry.kve_protection & KVME_PROT_READ) != 0,
                       .writable = (entry.kve_protection & KVME_PROT_WRITE) != 0,
                       .executable = (entry.kve_protection & KVME_PROT_EXEC) != 0,
                       .path = entry.kve_path});
  }
  return regions;
}

#else

namespace {

std::optional<MemoryRegion> parse_region(const std::string& line) {
  MemoryRegion region;
  std::array<char, 5> modes{};
  int path_at = 0;
  if (std::sscanf(line.c_str(), "%" SCNx64 "-%" SCNx64 " %4s %" SCNx64 " %*s %" SCNu64 " %n",
                  &region.start, &region.end, modes.data(), &region.file_offset, &region.inode,
                  &path_at) != 5) {
    return std::nullopt;
  }
  region.readable = modes[0] == 'r';
  region.writable = modes[1] == 'w';
  region.executable = modes[2] == 'x';
  region.shared = modes[3] == 's';
  region.path = line.substr(path_at);
  return region;
}

}  // namespace

std::vector<MemoryRegion> memory_regions(std::int32_t pid) {
  std::vector<MemoryRegion> regions;
  std::ifstream maps(fmt::format("/proc/{}/maps", pid));
  for (std::string line; std::getline(maps, line);) {
    // The kernel writes a newline in a path as \012.
    for (std::size_t at = 0; (at = line.find("\\012", at)) != std::string::npos;) {
      line.erase(at, 3)[at] = '\n';
    }
    if (auto region = parse_region(line)) regions.push_back(std::move(*region));
  }
  return regions;
}

#endif

}  // namespace hwtrace::capture
