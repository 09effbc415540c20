#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/unique_fd.h"
#include "hwtrace/source.h"

// What /proc says of a running Linux process.
namespace hwtrace::capture {

// A line of /proc/PID/maps.
struct MemoryRegion {
  Address start = 0;
  Address end = 0;
  std::uint64_t file_offset = 0;
  std::uint64_t inode = 0;
  bool readable = false;
  bool writable = false;
  bool executable = false;
  bool shared = false;
  std::string path;  // as the kernel prints it; empty for anonymous memory

  // Whether a decoder can read this code at `path` later.
  bool has_file() const;
};

// All are empty if the process is gone.
std::vector<MemoryRegion> memory_regions(std::int32_t pid);
std::vector<std::int32_t> threads_of(std::int32_t pid);
std::string thread_name(std::int32_t pid, std::int32_t tid);
// The value of a line of /proc/PID/status, such as "TracerPid".
std::string status_field(std::int32_t pid, std::string_view name);
// Where a link in /proc points.
std::string link_target(const std::string& path);
// Fails if the process hides its memory from its owner.
UniqueFd open_memory(std::int32_t pid);
// As many of the bytes as can be read, whatever their protection.
std::vector<std::uint8_t> read_memory(const UniqueFd& memory, Address start, std::size_t size);
// 0 if it cannot be read.
template <typename T>
T read_value(const UniqueFd& memory, Address address) {
  T value{};
  return pread(memory.get(), &value, sizeof value, address) == sizeof value ? value : T{};
}

// A path by which this process can open the region's file, also in another mount namespace.
std::string path_to_open(std::int32_t pid, const MemoryRegion& region);
// A path that opens a mapped file though it was deleted; empty if there is none.
std::string path_to_deleted(std::int32_t pid, const MemoryRegion& region);
// With the file's build id.
sideband::Mapping mapping_of(std::int32_t pid, const MemoryRegion& region);
// Adds the region to the recording: a Mapping if it has a file, else a copy of its Code.
void record_region(Recorder& recorder, Nanoseconds time, const sideband::Task& task,
                   const MemoryRegion& region, const UniqueFd& memory);
// Adds the threads, their names and the executable regions of a process that is already running.
// Writable code that has no file is left out, since it will not stay as it is.
void record_process(Recorder& recorder, Nanoseconds time, std::int32_t pid);

// Under Yama a process must name a tracer that is not its ancestor.
void allow_tracer(std::int32_t pid);
// Throws, with the cause, unless this process's credentials let it trace `pid`.
// The session checks `--pid` and `--vm` before it makes the source.
void check_may_trace(std::int32_t pid);

}  // namespace hwtrace::capture
