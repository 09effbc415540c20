#include "capture/file_keeper.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/fail.h"
#include "base/mapped_file.h"
#include "base/paths.h"
#include "capture/process.h"
#include "image/file_finder.h"
#include "recording/stored_file.h"

namespace hwtrace::capture {
namespace {

constexpr std::size_t max_held_files = 256;
constexpr std::size_t max_seen_files = 1 << 16;
constexpr off_t max_kept_data_size = 64 << 20;
constexpr std::uint64_t max_kept_bytes = 1 << 30;

bool is_at(const std::string& path, int fd) {
  struct stat opened{};
  struct stat named{};
  return fstat(fd, &opened) == 0 && stat(path.c_str(), &named) == 0 &&
         opened.st_dev == named.st_dev && opened.st_ino == named.st_ino;
}

bool is_build(const std::string& path, Bytes build_id) try {
  return image::same_build(build_id, image::ElfFile(path).build_id());
} catch (const Error&) {
  return false;
}

// Such as a jitdump. A reader takes code by its path only from a program.
bool is_small_data(int fd) {
  std::array<std::uint8_t, 4> magic{};
  return pread(fd, magic.data(), magic.size(), 0) > 0 && !image::is_elf(magic) &&
         lseek(fd, 0, SEEK_END) <= max_kept_data_size;
}

UniqueFd open_if_regular(const std::string& path) try {
  return open_regular_file(path);
} catch (const Error&) {
  return {};
}

// In a container, the name holds the pid that the process itself sees.
std::string own_perf_map(std::int32_t pid) {
  const std::string pids = status_field(pid, "NSpid");
  return fmt::format("/tmp/perf-{}.map",
                     pids.empty() ? std::to_string(pid) : pids.substr(pids.rfind('\t') + 1));
}

}  // namespace

void FileKeeper::see(const sideband::Record& record) {
  if (record.task.machine != 0 || record.task.pid <= 0) return;
  const auto* mapping = std::get_if<sideband::Mapping>(&record.what);
  const auto* code = std::get_if<sideband::Code>(&record.what);
  const bool ends =
      std::holds_alternative<sideband::Exit>(record.what) && record.task.pid == record.task.tid;
  if (mapping == nullptr && code == nullptr && !ends) return;
  const std::scoped_lock lock(mutex_);
  if (ends) return keep_perf_map(record.task.pid);
  if ((mapping != nullptr ? mapping->path : code->name) == "//anon") {
    if (!perf_maps_.contains(record.task.pid))
      perf_maps_[record.task.pid] = own_perf_map(record.task.pid);
  } else if (mapping != nullptr && !mapping->kernel && mapping->path.starts_with('/')) {
    see_file(record.task.pid, *mapping);
  }
}

void FileKeeper::see_file(std::int32_t pid, const sideband::Mapping& mapping) {
  if (seen_.size() == max_seen_files || !seen_.emplace(mapping.path, mapping.build_id).second)
    return;
  const std::string source =
      mapping.path.ends_with(" (deleted)")
          ? path_to_deleted(
                pid,
                {.start = mapping.start, .end = mapping.start + mapping.size, .path = mapping.path})
          : resolve_under(fmt::format("/proc/{}/root", pid), mapping.path).value_or(mapping.path);
  UniqueFd file = open_if_regular(source);
  if (!file) return;
  if (is_at(mapping.path, file.get())) {
    if (held_.size() < max_held_files) held_.emplace_back(mapping.path, std::move(file));
  } else if (is_build(source, mapping.build_id) &&
             (mapping.build_id.empty() || !is_build(mapping.path, mapping.build_id))) {
    keep(mapping.path, file.get());
  }
}

void FileKeeper::keep_perf_map(std::int32_t pid) {
  const auto known = perf_maps_.extract(pid);
  if (!known) return;
  const std::string path = fmt::format("/tmp/perf-{}.map", pid);
  const auto inside = resolve_under(fmt::format("/proc/{}/root", pid), known.mapped());
  // Anyone can put a link in /tmp.
  const UniqueFd file(
      open(inside.value_or(path).c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
  if (file) keep(path, file.get());
}

// It is read, not mapped, since its owner can cut it short at any time.
void FileKeeper::keep(const std::string& path, int fd) {
  struct stat status{};
  if (fstat(fd, &status) != 0 || !S_ISREG(status.st_mode)) return;
  const auto size = static_cast<std::uint64_t>(status.st_size);
  if (kept_bytes_ + size > max_kept_bytes) {
    return write_(
        {.what = sideband::Note{
             .text = fmt::format("{} was not kept, since kept files would pass 1 GiB", path)}});
  }
  kept_bytes_ += size;
  std::vector<std::uint8_t> content(size);
  if (pread(fd, content.data(), size, 0) != status.st_size) return;
  recording::store_file(0, path, content,
                        [this](sideband::Private piece) { write_({.what = std::move(piece)}); });
}

void FileKeeper::finish() {
  const std::scoped_lock lock(mutex_);
  for (const auto& [path, file] : std::exchange(held_, {})) {
    if (!is_at(path, file.get()) || is_small_data(file.get())) keep(path, file.get());
  }
  while (!perf_maps_.empty()) keep_perf_map(perf_maps_.begin()->first);
}

}  // namespace hwtrace::capture
