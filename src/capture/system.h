#pragma once

#include <array>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/unique_fd.h"
#include "hwtrace/types.h"

namespace hwtrace::capture {

// The calls by which the hardware sources reach a driver. Tests put a stand-in here. All of them
// fail as the system call does, with errno set.
class System {
 public:
  virtual ~System() = default;

  virtual UniqueFd open(const std::string& path, int flags);
  virtual int ioctl(int descriptor, unsigned long request, std::uintptr_t argument);
  virtual void* mmap(std::size_t size, int protection, int descriptor, std::uint64_t offset);
  virtual UniqueFd perf_event_open(const void* attr, int pid, int cpu, int group);
  // For sysfs and the like; without the last newline.
  virtual std::optional<std::string> read_text(const std::string& path);
  virtual bool write_text(const std::string& path, const std::string& text);
  virtual std::vector<std::int32_t> processes();
  virtual bool make_folder(const std::string& path);
  virtual bool remove(const std::string& path);
  virtual std::optional<std::uint32_t> sysctl(const std::string& name);
  // EAX, EBX, ECX, EDX; zeros for a leaf that the CPU lacks.
  virtual std::array<std::uint32_t, 4> cpuid(unsigned leaf, unsigned subleaf);

  std::optional<std::uint64_t> read_number(const std::string& path, int base = 10);
};

System& host_system();

// The names in a folder that are numbers above 0.
std::vector<std::int32_t> numbered_entries(const std::string& folder);

// A device's memory, shared. Empty, with errno set, if it could not be mapped.
class DeviceMemory {
 public:
  DeviceMemory() = default;
  DeviceMemory(System& system, int descriptor, std::size_t size, int protection,
               std::uint64_t offset = 0);

  explicit operator bool() const { return memory_ != nullptr; }
  std::uint8_t* data() const { return memory_.get(); }
  Bytes bytes() const { return {memory_.get(), size_}; }

 private:
  std::shared_ptr<std::uint8_t> memory_;
  std::size_t size_ = 0;
};

}  // namespace hwtrace::capture
