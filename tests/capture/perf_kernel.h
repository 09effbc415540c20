#pragma once

#include <linux/perf_event.h>

#include <list>
#include <set>

#include "capture/stand_in.h"

namespace hwtrace::test {

// Linux's perf events, with an intel_pt or a cs_etm PMU. The traced code runs on CPU 0.
class PerfKernel : public StandInSystem, public StandInUnit {
 public:
  struct Event {
    perf_event_attr attr{};
    int pid = -1;
    int cpu = -1;
    int descriptor = -1;
    UniqueFd other_end;  // closing it gives the source POLLHUP
    bool enabled = false;
    Event* leader = nullptr;
    Event* output = nullptr;
    std::optional<SharedMemory> data;
    std::optional<SharedMemory> aux;
    bool overwrite = false;
    std::uint64_t written = 0;   // by the hardware
    std::uint64_t reported = 0;  // in AUX records
    std::uint64_t lost_records = 0;
    std::string filter;

    perf_event_mmap_page& page() const;
    unsigned aux_action() const;
    bool is_open() const;
  };

  explicit PerfKernel(const std::string& pmu = "intel_pt");

  UniqueFd perf_event_open(const void* attr, int pid, int cpu, int group) override;
  int ioctl(int descriptor, unsigned long request, std::uintptr_t argument) override;
  void* mmap(std::size_t size, int protection, int descriptor, std::uint64_t offset) override;

  void run(std::int32_t pid, const std::string& path, AddressRange code) override;
  std::uint64_t rtit_ctl() override;
  std::vector<AddressRange> filters() override;
  void emit(Bytes packets) override;
  void exit() override;
  bool is_released() override;
  std::vector<std::string> violations() override { return broken_rules; }

  void set_paranoia(int level);
  Event& trace_event();
  std::vector<const Event*> breakpoints();
  // `top` is the word at `stack`.
  void hit(const Event& breakpoint, Nanoseconds time = 0, Address stack = 0, Address top = 0);
  std::set<int> traced_threads();
  // `body` is padded here.
  void report_sideband(std::uint32_t type, std::uint16_t misc, const std::string& body);

  static constexpr std::uint32_t pmu_type = 11;
  bool privileged = true;
  bool can_pause = true;
  bool unit_is_busy = false;
  bool trusts_tsc = true;
  bool has_sink = true;
  std::uint64_t lockable_bytes = ~std::uint64_t{0};

 private:
  int check(const Event& event) const;
  int check_config(std::uint64_t config) const;
  static int move_breakpoint(Event& event, const perf_event_attr& attr);
  int set_filter(Event& event, const std::string& text) const;
  int map_error(Event& event, std::size_t size, std::uint64_t offset);
  Event* find(int descriptor);
  void report(Event& event, std::uint32_t type, std::uint16_t misc, std::string body);
  void hand_over(Event& event, std::uint64_t flags = 0);

  bool is_pt_;
  int paranoia_ = 2;
  std::list<Event> events_;
  std::int32_t running_ = 0;
  AddressRange code_;
};

}  // namespace hwtrace::test
