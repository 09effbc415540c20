#include "capture/recording_file.h"

#include <sys/stat.h>
#include <sys/statvfs.h>

#include "base/fail.h"
#include "base/units.h"
#include "capture/clock.h"

namespace hwtrace::capture {
namespace {

// Others write to the disk too.
constexpr std::uint64_t disk_check_interval = 4 << 20;

}  // namespace

RecordingFile::RecordingFile(const RecordOptions& options, const TraceFormat& format)
    : writer_(options.output, format, options.ring_size != 0),
      // A disk that is small, or already short of room, is still worth recording to.
      reserve_(std::min(options.keep_free, free_space().value_or(0) / 8)),
      size_(writer_.size()) {}

void RecordingFile::write(const sideband::Record& record) {
  const auto* code = std::get_if<sideband::Code>(&record.what);
  const bool is_note = std::holds_alternative<sideband::Note>(record.what);
  attempt([&] {
    if (is_note || has_room_for(code ? code->bytes.size() : 0)) writer_.write(record);
  });
}

void RecordingFile::write_trace(recording::StreamPosition& stream, Bytes bytes, Bytes more) {
  attempt([&] {
    if (has_room_for(bytes.size() + more.size()))
      writer_.write_trace(stream, bytes, more, read_ticks());
  });
}

void RecordingFile::write_loss(const recording::StreamPosition& stream, Nanoseconds time) {
  attempt([&] {
    if (has_room_for(0)) writer_.write_loss(stream, time);
  });
}

void RecordingFile::finish(const std::vector<std::string>& command_line) {
  attempt([&] { writer_.finish(command_line); });
}

std::string RecordingFile::why_closed() const {
  const std::lock_guard lock(mutex_);
  return why_closed_;
}

bool RecordingFile::failed() const {
  const std::lock_guard lock(mutex_);
  return failed_;
}

template <typename Write>
void RecordingFile::attempt(const Write& write) {
  const std::lock_guard lock(mutex_);
  try {
    write();
    size_ = writer_.size();
  } catch (const Error& error) {
    if (!failed_) why_closed_ = error.what();
    closed_ = failed_ = true;
  }
}

bool RecordingFile::has_room_for(std::uint64_t size) {
  if (closed_) return false;
  if (writer_.size() + size <= checked_up_to_) return true;
  const std::uint64_t free = free_space().value_or(~std::uint64_t{0});
  if (free >= reserve_ + size) {
    checked_up_to_ = writer_.size() + std::min(free - reserve_, disk_check_interval);
    return true;
  }
  why_closed_ = fmt::format("the disk is nearly full, with {} of free space left", size_text(free));
  closed_ = true;
  return false;
}

// None for a device, or a file system that does not count its blocks.
std::optional<std::uint64_t> RecordingFile::free_space() const {
  struct stat file{};
  struct statvfs disk{};
  if (fstat(writer_.descriptor(), &file) != 0 || !S_ISREG(file.st_mode)) return std::nullopt;
  if (fstatvfs(writer_.descriptor(), &disk) != 0 || disk.f_blocks == 0) return std::nullopt;
  return std::uint64_t{disk.f_bavail} * disk.f_frsize;
}

}  // namespace hwtrace::capture
