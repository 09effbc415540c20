#include "capture/simple_pt/driver.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>

#include "base/fail.h"

namespace hwtrace::capture::simple_pt {

Settings plain_settings() {
  return {{"user", "1"},       {"kernel", "1"},          {"tsc", "1"},
          {"dis_retc", "0"},   {"disable_branch", "N"},  {"clear_on_start", "Y"},
          {"ptw", "0"},        {"fup_on_ptw", "0"},      {"pwr_evt", "0"},
          {"mtc_freq", "0"},   {"cyc_thresh", "0"},      {"psb_freq", "0"},
          {"cr3_filter", "0"}, {"comm_filter", ""},      {"addr0_start", "0"},
          {"addr0_end", "0"},  {"addr0_cfg", "0"},       {"addr1_start", "0"},
          {"addr1_end", "0"},  {"addr1_cfg", "0"},       {"trace_start", "0"},
          {"trace_stop", "0"}, {"print_panic_psbs", "0"}};
}

Driver::Driver(System& system) : system_(system), device_(system.open(simple_pt_device, O_RDONLY)) {
  if (!device_) fail_errno("cannot open {}", simple_pt_device);
  if (flock(device_.get(), LOCK_EX | LOCK_NB) != 0) {
    fail("Intel PT is already in use by another hwtrace session through simple-pt; end that one");
  }
}

std::string Driver::get(const std::string& parameter) const {
  std::optional<std::string> value = system_.read_text(parameter_folder + parameter);
  if (!value) fail_errno("cannot read simple-pt's parameter {}", parameter);
  while (value->ends_with('\n')) value->pop_back();  // a text parameter keeps the one written to it
  return *value;
}

void Driver::set(const std::string& parameter, const std::string& value) const {
  if (!system_.write_text(parameter_folder + parameter, value)) {
    fail_errno("cannot set simple-pt's parameter {} to {}", parameter, value);
  }
}

Settings Driver::settings() const {
  Settings present = plain_settings();
  for (auto& [parameter, value] : present) value = get(parameter);
  return present;
}

void Driver::apply(const Settings& settings) const {
  for (const auto& [parameter, value] : settings) {
    if (get(parameter) != value) set(parameter, value);
  }
}

std::optional<Driver::Ring> Driver::map(std::int32_t cpu) const {
  if (system_.ioctl(device_.get(), set_cpu, cpu) != 0) return std::nullopt;
  int size = 0;
  if (system_.ioctl(device_.get(), get_size, reinterpret_cast<std::uintptr_t>(&size)) != 0) {
    fail_errno("cannot get the size of simple-pt's buffer for CPU {}", cpu);
  }
  Ring ring{cpu, DeviceMemory(system_, device_.get(), size, PROT_READ)};
  if (!ring.memory) fail_errno("cannot map simple-pt's buffer for CPU {}", cpu);
  return ring;
}

std::uint64_t Driver::offset(std::int32_t cpu) const {
  unsigned offset = 0;
  if (system_.ioctl(device_.get(), set_cpu, cpu) != 0 ||
      system_.ioctl(device_.get(), get_offset, reinterpret_cast<std::uintptr_t>(&offset)) != 0) {
    fail_errno("cannot get the position in simple-pt's buffer for CPU {}", cpu);
  }
  return offset;
}

}  // namespace hwtrace::capture::simple_pt
