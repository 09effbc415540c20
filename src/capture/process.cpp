#include "capture/process.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <climits>
#include <csignal>
#include <fstream>

#include "base/fail.h"
#include "base/unique_fd.h"
#include "capture/system.h"
#include "image/elf_file.h"

#if defined(__linux__)
#include <sys/prctl.h>
#endif

namespace hwtrace::capture {
namespace {

// Runtimes reserve far more executable memory than they fill.
constexpr std::size_t copy_step = 1 << 20;
constexpr std::size_t code_page = 4096;

void copy_region(Recorder& recorder, Nanoseconds time, const sideband::Task& task,
                 const MemoryRegion& region, const UniqueFd& memory) {
  for (Address at = region.start; at < region.end; at += copy_step) {
    auto bytes = read_memory(memory, at, std::min<std::uint64_t>(copy_step, region.end - at));
    const auto last =
        std::find_if(bytes.rbegin(), bytes.rend(), [](auto byte) { return byte != 0; });
    bytes.resize(
        std::min(bytes.size(), (bytes.rend() - last + code_page - 1) / code_page * code_page));
    if (bytes.empty()) continue;
    const std::string name = region.path.empty() ? "//anon" : region.path;
    recorder.add({time, task, sideband::Code{at, std::move(bytes), name}});
  }
}

}  // namespace

bool MemoryRegion::has_file() const {
  return inode != 0 && path.starts_with('/') && !path.ends_with(" (deleted)") &&
         path != "/dev/zero";
}

std::vector<std::int32_t> threads_of(std::int32_t pid) {
  return numbered_entries(fmt::format("/proc/{}/task", pid));
}

std::string thread_name(std::int32_t pid, std::int32_t tid) {
  std::ifstream comm(fmt::format("/proc/{}/task/{}/comm", pid, tid));
  std::string name;
  std::getline(comm, name, '\0');
  if (!name.empty()) name.pop_back();
  return name;
}

std::string status_field(std::int32_t pid, std::string_view name) {
  std::ifstream status(fmt::format("/proc/{}/status", pid));
  const std::string label = fmt::format("{}:\t", name);
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with(label)) return line.substr(label.size());
  }
  return "";
}

std::string link_target(const std::string& path) {
  std::string target(PATH_MAX, '\0');
  target.resize(std::max<ssize_t>(readlink(path.c_str(), target.data(), target.size()), 0));
  return target;
}

UniqueFd open_memory(std::int32_t pid) {
  return UniqueFd(open(fmt::format("/proc/{}/mem", pid).c_str(), O_RDONLY | O_CLOEXEC));
}

std::vector<std::uint8_t> read_memory(const UniqueFd& memory, Address start, std::size_t size) {
  std::vector<std::uint8_t> bytes(size);
  bytes.resize(std::max<ssize_t>(pread(memory.get(), bytes.data(), size, start), 0));
  return bytes;
}

std::string path_to_deleted(std::int32_t pid, const MemoryRegion& region) {
  if (!region.path.ends_with(" (deleted)") || region.path.starts_with("/memfd:")) return "";
  std::string program = fmt::format("/proc/{}/exe", pid);
  if (link_target(program) == region.path) return program;
  std::string mapped = fmt::format("/proc/{}/map_files/{:x}-{:x}", pid, region.start, region.end);
  return access(mapped.c_str(), R_OK) == 0 ? mapped : "";
}

std::string path_to_open(std::int32_t pid, const MemoryRegion& region) {
  if (std::string deleted = path_to_deleted(pid, region); !deleted.empty()) return deleted;
  std::string rooted = fmt::format("/proc/{}/root{}", pid, region.path);
  struct stat theirs{};
  struct stat ours{};
  if (stat(rooted.c_str(), &theirs) != 0) return region.path;
  const bool same = stat(region.path.c_str(), &ours) == 0 && ours.st_dev == theirs.st_dev &&
                    ours.st_ino == theirs.st_ino;
  return same ? region.path : rooted;
}

sideband::Mapping mapping_of(std::int32_t pid, const MemoryRegion& region) {
  sideband::Mapping mapping{region.start, region.end - region.start, region.file_offset,
                            region.path};
  try {
    const image::ElfFile file(path_to_open(pid, region));
    mapping.build_id.assign(file.build_id().begin(), file.build_id().end());
  } catch (const Error&) {
    mapping.build_id.clear();  // code may be mapped from a file that is not ELF, or not readable
  }
  return mapping;
}

void record_region(Recorder& recorder, Nanoseconds time, const sideband::Task& task,
                   const MemoryRegion& region, const UniqueFd& memory) {
  // A deleted file's code is copied for perf, but its names come from the whole file.
  if (region.has_file() || !path_to_deleted(task.pid, region).empty()) {
    recorder.add({time, task, mapping_of(task.pid, region)});
  }
  if (!region.has_file()) copy_region(recorder, time, task, region, memory);
}

void record_process(Recorder& recorder, Nanoseconds time, std::int32_t pid) {
  recorder.add({time, {pid, pid}, sideband::Name{thread_name(pid, pid)}});
  for (const std::int32_t tid : threads_of(pid)) {
    if (tid == pid) continue;
    recorder.add({time, {pid, tid}, sideband::Fork{pid, pid}});
    recorder.add({time, {pid, tid}, sideband::Name{thread_name(pid, tid)}});
  }
  const UniqueFd memory = open_memory(pid);
  for (const MemoryRegion& region : memory_regions(pid)) {
    if (region.executable && (region.has_file() || !region.writable))
      record_region(recorder, time, {pid, pid}, region, memory);
  }
}

void allow_tracer([[maybe_unused]] std::int32_t pid) {
#if defined(__linux__)
  prctl(PR_SET_PTRACER, pid);
#endif
}

// The kernel decides, by the check that guards /proc/PID/maps; the rest only finds the cause.
void check_may_trace(std::int32_t pid) {
  if (kill(pid, 0) != 0 && errno == ESRCH) fail("there is no process {}", pid);
  const UniqueFd maps(open(fmt::format("/proc/{}/maps", pid).c_str(), O_RDONLY | O_CLOEXEC));
  if (maps || errno == ENOENT) return;
  unsigned real = 0;
  unsigned effective = 0;
  unsigned saved = 0;
  std::sscanf(status_field(pid, "Uid").c_str(), "%u %u %u", &real, &effective, &saved);
  if (real != getuid()) {
    fail(
        "cannot trace process {}: it belongs to another user (uid {}); run hwtrace as that user "
        "or as root",
        pid, real);
  }
  if (effective != real || saved != real) {
    fail("cannot trace process {}: it is setuid (uid {}); run hwtrace as root", pid,
         effective != real ? effective : saved);
  }
  fail(
      "cannot trace process {}: it is setgid, has capabilities or has made itself undumpable; "
      "run hwtrace as root",
      pid);
}

}  // namespace hwtrace::capture
