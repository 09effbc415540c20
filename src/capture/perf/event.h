#pragma once

#include <linux/perf_event.h>

#include <functional>
#include <vector>

#include "capture/system.h"
#include "hwtrace/sideband.h"
#include "hwtrace/trace_format.h"

namespace hwtrace::capture::perf {

// Where events count: in these threads and all that they create, or else in all that runs.
struct Scope {
  std::vector<std::int32_t> cpus;
  std::vector<std::int32_t> threads;
  bool from_exec = false;  // the events enable themselves at the thread's next exec
  bool by_name = false;    // only in the threads that are added later, and not in their children

  bool cpu_wide() const { return threads.empty() && !by_name; }
};

// A disabled event whose records end in a recording::perf::Trailer.
perf_event_attr base_attr(const Scope& scope);

// The same for one that counts nothing.
perf_event_attr dummy_attr(const Scope& scope);

// Says why perf_event_open() failed with `error`, and what fixes that.
std::string explain_refusal(System& system, int error, const perf_event_attr& attr, bool cpu_wide);
[[noreturn]] void fail_to_map(int error, std::uint64_t size);

// One event for each thread of a scope on one CPU, all writing to one ring. The kernel does not
// map a ring for an event that follows children unless it is bound to a CPU.
class CpuEvents {
 public:
  // The ring has `data_size` bytes. Threads that have ended are left out; throws if all have.
  CpuEvents(System& system, const perf_event_attr& attr, const Scope& scope, std::int32_t cpu,
            std::size_t data_size);

  // These hold for each thread, also for those that are added later. They return 0, or the errno.
  int set_filter(const std::string& text);
  int add_member(const perf_event_attr& attr, bool writes_records);  // to its group
  int change_member(std::size_t index, const perf_event_attr& attr);
  int set_enabled(bool enabled);

  // Leaves out a thread that has ended, and throws for any other refusal.
  void add_thread(std::int32_t thread);
  void remove_thread(std::int32_t thread);

  // Calls `take` with each whole record, header included, and frees its room.
  void drain(const std::function<void(Bytes record)>& take);

  std::int32_t cpu() const { return cpu_; }
  int descriptor() const {
    return idle_owner_ ? idle_owner_.get() : events_.front().descriptor.get();
  }
  // The descriptor to wait on. One whose thread has ended is always ready, so pass it to
  // hung_up(), which picks another; -1 when none is left.
  int wait_descriptor() const;
  void hung_up() { ++hung_up_; }
  perf_event_mmap_page& page() const;
  std::size_t mapped_size() const { return memory_.bytes().size(); }
  // None if the kernel does not trust the time stamp counter.
  std::optional<TickRate> rate() const;

 private:
  struct ThreadEvent {
    std::int32_t thread = -1;
    UniqueFd descriptor;
    std::vector<UniqueFd> members;
  };
  struct Member {
    perf_event_attr attr;
    bool writes_records = false;
  };

  [[noreturn]] void refuse(int error) const;
  int control(const UniqueFd& event, unsigned long request, std::uintptr_t argument = 0) const;
  int open_member(ThreadEvent& leader, const Member& member);

  System* system_;
  perf_event_attr attr_;
  bool cpu_wide_;
  std::int32_t cpu_;
  UniqueFd idle_owner_;  // of the ring, where threads come and go
  std::vector<ThreadEvent> events_;
  std::vector<Member> members_;
  std::string filter_;
  bool enabled_ = false;
  DeviceMemory memory_;
  std::size_t hung_up_ = 0;
  std::vector<std::uint8_t> joined_;  // a record that lies across the ring's end
};

std::optional<TickRate> kernel_tick_rate(System& system, std::int32_t cpu);

// Waits until one of them has something to read, for `timeout_ms` at most.
void wait_for_any(const std::vector<CpuEvents*>& all, int timeout_ms);

// A record with the time, task and CPU from the trailer of `bytes`, and no content yet.
sideband::Record stamp_of(Bytes bytes);

}  // namespace hwtrace::capture::perf
