#include "agent/sender.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <cstdio>

#include "capture/process.h"

namespace hwtrace::agent {

using namespace capture::guest;

Sender::Sender(Port& port, bool sends_files)
    : port_(port), sends_files_(sends_files), start_(clock_.update()) {
  port_.add(Hello{start_});
}

void Sender::send_round(const std::function<void()>& gather) {
  const Ticks now = clock_.update();
  gather();
  port_.add(Watermark{now});
  port_.flush();
}

void Sender::add(sideband::Record record) {
  const auto* mapping = std::get_if<sideband::Mapping>(&record.what);
  if (mapping != nullptr && !mapping->kernel && sends_files_) send_file(record.task.pid, *mapping);
  // A time of 0 stands for "before the watch began"; a process can be younger than the boot.
  if (record.time != 0) {
    record.time = clock_.to_ticks(record.time);
  } else if (record.task.pid > 0) {
    record.time = start_;
  }
  port_.add(record);
}

void Sender::send_file(std::int32_t pid, const sideband::Mapping& mapping) {
  if (!sent_files_.emplace(mapping.path, mapping.build_id).second) return;
  const UniqueFd file(::open(capture::path_to_open(pid, {.path = mapping.path}).c_str(),
                             O_RDONLY | O_NONBLOCK | O_NOCTTY));
  struct stat status{};
  if (::fstat(file.get(), &status) != 0 || !S_ISREG(status.st_mode)) return;
  FilePart part{mapping.path, static_cast<std::uint64_t>(status.st_size)};
  if (part.file_size > max_guest_file_size) return;
  for (; part.offset < part.file_size; part.offset += part.bytes.size()) {
    part.bytes.resize(std::min(max_part_size, part.file_size - part.offset));
    const ssize_t size = ::read(file.get(), part.bytes.data(), part.bytes.size());
    if (size <= 0) return;
    part.bytes.resize(size);
    port_.add(part);
  }
}

void Sender::tell(const std::string& message) {
  std::fprintf(stderr, "hwtrace-agent: %s\n", message.c_str());
}

}  // namespace hwtrace::agent
