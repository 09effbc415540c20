#include "capture/stand_in.h"

#include <sys/mman.h>

#include <algorithm>
#include <fstream>

namespace hwtrace::test {

SharedMemory::SharedMemory(std::size_t size, std::uint8_t fill)
    : file_(memfd_create("stand-in", MFD_CLOEXEC)) {
  std::ignore = ftruncate(file_.get(), size);
  memory_ =
      capture::DeviceMemory(capture::host_system(), file_.get(), size, PROT_READ | PROT_WRITE);
  if (fill != 0) std::ranges::fill(bytes(), fill);
}

void* SharedMemory::map(int protection) const {
  return ::mmap(nullptr, bytes().size(), protection, MAP_SHARED, file_.get(), 0);
}

StandInSystem::StandInSystem() {
  put("/proc/sys/kernel/perf_event_paranoid", "2");
  std::filesystem::create_directories(real("/run"));
}

UniqueFd StandInSystem::open(const std::string& path, int flags) {
  return System::open(real(path), flags);
}

bool StandInSystem::make_folder(const std::string& path) { return System::make_folder(real(path)); }

bool StandInSystem::remove(const std::string& path) { return System::remove(real(path)); }

std::array<std::uint32_t, 4> StandInSystem::cpuid(unsigned leaf, unsigned subleaf) {
  if (leaf == 1) return {0x806f8};
  if (leaf == 7) return {0, has_pt ? 1U << 25 : 0};
  if (leaf == 0x14 && subleaf == 0) return {1, address_ranges != 0 ? 0x1fU : 0x1bU};
  if (leaf == 0x14)
    return {stand_in_mtc_periods << 16 | address_ranges,
            stand_in_psb_periods << 16 | stand_in_cyc_thresholds};
  if (leaf == 0x15) return {1, 64};
  if (leaf == 0x16) return {3200};
  return {};
}

void StandInSystem::put(const std::string& path, const std::string& text) {
  std::filesystem::create_directories(std::filesystem::path(real(path)).parent_path());
  std::ofstream(real(path)) << text << '\n';
}

int StandInSystem::refuse(int error) {
  errno = error;
  return -1;
}

}  // namespace hwtrace::test
