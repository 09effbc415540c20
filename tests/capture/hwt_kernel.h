#pragma once

#include <deque>
#include <map>

#include "capture/stand_in.h"

namespace hwtrace::test {

// FreeBSD's hwt(4), read at the offsets that its headers give, with the pt or coresight backend.
class HwtKernel : public StandInSystem, public StandInUnit {
 public:
  explicit HwtKernel(std::string backend = "pt");

  UniqueFd open(const std::string& path, int flags) override;
  int ioctl(int descriptor, unsigned long request, std::uintptr_t argument) override;
  void* mmap(std::size_t size, int protection, int descriptor, std::uint64_t offset) override;
  std::optional<std::uint32_t> sysctl(const std::string& name) override;

  void run(std::int32_t pid, const std::string& path, AddressRange code) override;
  std::uint64_t rtit_ctl() override;
  std::vector<AddressRange> filters() override;
  void emit(Bytes packets) override { emit(0, packets); }
  void exit() override;
  bool is_released() override { return true; }  // only the owner's exit ends a context
  std::vector<std::string> violations() override { return broken_rules; }

  int create_thread();
  void emit(int index, Bytes packets);
  // What some kernels do at each switch-in.
  void restart_ring(int index);
  void report_image(int type, const std::string& path, Address address, Address base = 0);

  bool counts_laps = false;
  int alloc_error = 0;
  std::vector<std::uint8_t> config;

 private:
  struct Node {
    SharedMemory memory;
    HardwareRing ring{memory.bytes()};
    std::uint64_t position = 0;  // as of the last interrupt or switch-out
  };

  int allocate(const std::uint8_t* request);
  int set_config(const std::uint8_t* request);
  int start();
  int get_records(const std::uint8_t* request);
  int get_position(const Node& node, const std::uint8_t* request);
  std::uint8_t* queue(int type);
  void add_node(int index);

  std::string backend_;
  std::map<int, int> node_of_descriptor_;  // -1: /dev/hwt
  std::map<int, Node> nodes_;
  std::deque<std::array<std::uint8_t, 1056>> records_;
  std::uint64_t buffer_size_ = 0;
  int mode_ = 0;
  bool running_ = false;
};

}  // namespace hwtrace::test
