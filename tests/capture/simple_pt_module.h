#pragma once

#include <map>

#include "capture/perf_kernel.h"

namespace hwtrace::test {

// The simple-pt module, in a kernel that has perf events for the sideband.
class SimplePtModule : public PerfKernel {
 public:
  explicit SimplePtModule(std::size_t ring_size);

  UniqueFd open(const std::string& path, int flags) override;
  bool write_text(const std::string& path, const std::string& text) override;
  int ioctl(int descriptor, unsigned long request, std::uintptr_t argument) override;
  void* mmap(std::size_t size, int protection, int descriptor, std::uint64_t offset) override;

  std::uint64_t rtit_ctl() override { return control_; }
  std::vector<AddressRange> filters() override { return filters_; }
  void emit(Bytes packets) override;
  bool is_released() override { return parameters() == as_found_ && PerfKernel::is_released(); }

  std::map<std::string, std::string> parameters();
  std::string parameter(const std::string& name);
  bool set(const std::string& name, const std::string& value);

  std::int32_t offline_cpu = -1;

 private:
  std::uint64_t number(const std::string& name) { return std::stoull(parameter(name)); }
  void restart();

  SharedMemory memory_;
  SharedMemory idle_memory_;  // of every CPU but 0
  HardwareRing ring_;
  std::map<std::string, std::string> as_found_;
  int device_ = -1;
  std::int32_t cpu_ = 0;
  bool running_ = false;
  std::uint64_t control_ = 0;
  std::vector<AddressRange> filters_;
};

}  // namespace hwtrace::test
