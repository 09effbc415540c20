#include "capture/simple_pt_module.h"

#include <sys/mman.h>

#include <algorithm>

namespace hwtrace::test {
namespace {

const char* const parameters_path = "/sys/module/simple_pt/parameters/";

}  // namespace

// An earlier user has left some parameters behind, and bytes in the ring.
SimplePtModule::SimplePtModule(std::size_t ring_size)
    : memory_(ring_size, 0x5a), idle_memory_(ring_size), ring_{memory_.bytes()} {
  put("/dev/simple-pt", "");
  std::map<std::string, std::string> values = {
      {"user", "1"},           {"kernel", "0"},         {"tsc", "0"},
      {"dis_retc", "1"},       {"disable_branch", "N"}, {"clear_on_start", "N"},
      {"comm_filter", "left"}, {"pt_num_buffers", "1"}, {"addr1_start", "4096"},
      {"addr1_end", "8191"},   {"addr1_cfg", "1"}};
  for (const char* name : {"start", "ptw", "fup_on_ptw", "pwr_evt", "mtc_freq", "cyc_thresh",
                           "psb_freq", "cr3_filter", "addr0_start", "addr0_end", "addr0_cfg",
                           "trace_start", "trace_stop", "print_panic_psbs", "enumerate_all"}) {
    values[name] = std::to_string(0);
  }
  for (const auto& [name, value] : values) put(parameters_path + name, value);
  as_found_ = parameters();
}

UniqueFd SimplePtModule::open(const std::string& path, int flags) {
  UniqueFd file = PerfKernel::open(path, flags);
  if (path == "/dev/simple-pt") device_ = file.get();
  return file;
}

bool SimplePtModule::write_text(const std::string& path, const std::string& text) {
  if (!path.starts_with(parameters_path)) return PerfKernel::write_text(path, text);
  const std::lock_guard lock(mutex);
  const std::string name = path.substr(path.rfind('/') + 1);
  const bool is_address = name.ends_with("_end") ||
                          (name.ends_with("_start") && name != "clear_on_start") ||
                          name == "trace_stop";
  if (is_address && std::isdigit(text[0]) == 0) return refuse(EIO) == 0;
  if (name.starts_with("addr") && is_address && address_ranges == 0) return refuse(EINVAL) == 0;
  if (running_ && name != "start" && name != "enumerate_all")
    broken_rules.push_back(name + " written while tracing");
  if (!PerfKernel::write_text(path, text)) return false;
  if (name == "start") restart();
  return true;
}

// Values that the CPU lacks are dropped in silence.
void SimplePtModule::restart() {
  const bool was_running = std::exchange(running_, number("start") != 0);
  if (!running_) return;
  if (!was_running && parameter("clear_on_start") == "Y") {
    std::ranges::fill(ring_.bytes, 0);
    ring_.written = 0;
  }
  const auto period = [this](const char* name, std::uint32_t offered, std::uint64_t on,
                             unsigned shift) {
    const std::uint64_t value = number(name);
    return value != 0 && (offered >> (value - 1) & 1) != 0 ? on | (value - 1) << shift : 0;
  };
  control_ = (parameter("disable_branch") == "N" ? rtit::branches : 0) |
             (number("tsc") != 0 ? rtit::tsc : 0) |
             (number("dis_retc") != 0 ? rtit::no_return_compression : 0) |
             period("mtc_freq", stand_in_mtc_periods, rtit::mtc, 14) |
             period("cyc_thresh", stand_in_cyc_thresholds, rtit::cyc, 19) |
             period("psb_freq", stand_in_psb_periods, 0, 24);
  filters_.clear();
  for (const std::string range : {"addr0_", "addr1_"}) {
    if (number(range + "cfg") == 1)
      filters_.push_back({number(range + "start"), number(range + "end")});
  }
}

int SimplePtModule::ioctl(int descriptor, unsigned long request, std::uintptr_t argument) {
  const std::lock_guard lock(mutex);
  if (descriptor != device_) return PerfKernel::ioctl(descriptor, request, argument);
  switch (request) {
    case 9901:
      if (static_cast<std::int32_t>(argument) == offline_cpu) return refuse(EINVAL);
      cpu_ = static_cast<std::int32_t>(argument);
      return 0;
    case 9902:
      *reinterpret_cast<int*>(argument) = static_cast<int>(ring_.bytes.size());
      return 0;
    case 9903:
      if (running_) return refuse(EIO);
      *reinterpret_cast<int*>(argument) = cpu_ == 0 ? static_cast<int>(ring_.offset()) : 0;
      return 0;
    default:
      return refuse(ENOTTY);
  }
}

void* SimplePtModule::mmap(std::size_t size, int protection, int descriptor, std::uint64_t offset) {
  if (descriptor != device_) return PerfKernel::mmap(size, protection, descriptor, offset);
  errno = size != ring_.bytes.size() || offset != 0 ? EINVAL
          : (protection & PROT_WRITE) != 0          ? EPERM
                                                    : 0;
  return errno != 0 ? MAP_FAILED : (cpu_ == 0 ? memory_ : idle_memory_).map(protection);
}

void SimplePtModule::emit(Bytes packets) {
  const std::lock_guard lock(mutex);
  if (running_) ring_.write(packets);
}

std::map<std::string, std::string> SimplePtModule::parameters() {
  std::map<std::string, std::string> all;
  for (const auto& file : std::filesystem::directory_iterator(real(parameters_path))) {
    all[file.path().filename()] = parameter(file.path().filename());
  }
  return all;
}

std::string SimplePtModule::parameter(const std::string& name) {
  return read_text(parameters_path + name).value_or("?");
}

bool SimplePtModule::set(const std::string& name, const std::string& value) {
  return write_text(parameters_path + name, value);
}

}  // namespace hwtrace::test
