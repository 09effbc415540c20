#include "capture/system.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <filesystem>

#include "base/helper_process.h"

#if defined(__x86_64__)
#include <cpuid.h>
#endif
#if defined(__FreeBSD__)
#include <sys/sysctl.h>
#endif

namespace hwtrace::capture {

UniqueFd System::open(const std::string& path, int flags) {
  return UniqueFd(::open(path.c_str(), flags | O_CLOEXEC, 0600));
}

int System::ioctl(int descriptor, unsigned long request, std::uintptr_t argument) {
  return ::ioctl(descriptor, request, argument);
}

void* System::mmap(std::size_t size, int protection, int descriptor, std::uint64_t offset) {
  return ::mmap(nullptr, size, protection, MAP_SHARED, descriptor, offset);
}

UniqueFd System::perf_event_open([[maybe_unused]] const void* attr, [[maybe_unused]] int pid,
                                 [[maybe_unused]] int cpu, [[maybe_unused]] int group) {
#if defined(__linux__)
  constexpr unsigned long close_on_exec = 8;
  return UniqueFd(syscall(SYS_perf_event_open, attr, pid, cpu, group, close_on_exec));
#else
  errno = ENOSYS;
  return {};
#endif
}

std::optional<std::string> System::read_text(const std::string& path) {
  const UniqueFd file = open(path, O_RDONLY);
  if (!file) return std::nullopt;
  std::string text;
  std::array<char, 16384> part{};
  for (ssize_t size = 0; (size = receive(file.get(), part.data(), part.size())) != 0;) {
    if (size < 0) return std::nullopt;
    text.append(part.data(), size);
  }
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

bool System::write_text(const std::string& path, const std::string& text) {
  const UniqueFd file = open(path, O_WRONLY | O_TRUNC);
  const std::string line = text + '\n';
  return file && write(file.get(), line.data(), line.size()) == std::ssize(line);
}

std::vector<std::int32_t> System::processes() { return numbered_entries("/proc"); }

bool System::make_folder(const std::string& path) { return mkdir(path.c_str(), 0700) == 0; }

bool System::remove(const std::string& path) { return std::remove(path.c_str()) == 0; }

std::optional<std::uint32_t> System::sysctl([[maybe_unused]] const std::string& name) {
#if defined(__FreeBSD__)
  std::uint32_t value = 0;
  std::size_t size = sizeof value;
  if (sysctlbyname(name.c_str(), &value, &size, nullptr, 0) == 0) return value;
#endif
  return std::nullopt;
}

std::array<std::uint32_t, 4> System::cpuid([[maybe_unused]] unsigned leaf,
                                           [[maybe_unused]] unsigned subleaf) {
  std::array<std::uint32_t, 4> out{};
#if defined(__x86_64__)
  __get_cpuid_count(leaf, subleaf, &out[0], &out[1], &out[2], &out[3]);
#endif
  return out;
}

std::optional<std::uint64_t> System::read_number(const std::string& path, int base) {
  const auto text = read_text(path);
  if (!text) return std::nullopt;
  return std::strtoull(text->c_str(), nullptr, base);
}

System& host_system() {
  static System stateless;
  return stateless;
}

std::vector<std::int32_t> numbered_entries(const std::string& folder) {
  std::vector<std::int32_t> numbers;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    if (const int number = std::atoi(entry->path().filename().c_str())) numbers.push_back(number);
  }
  return numbers;
}

DeviceMemory::DeviceMemory(System& system, int descriptor, std::size_t size, int protection,
                           std::uint64_t offset) {
  void* memory = system.mmap(size, protection, descriptor, offset);
  if (memory == MAP_FAILED) return;
  memory_.reset(static_cast<std::uint8_t*>(memory), [size](void* at) { munmap(at, size); });
  size_ = size;
}

}  // namespace hwtrace::capture
