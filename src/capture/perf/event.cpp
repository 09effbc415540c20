#include "capture/perf/event.h"

#include <poll.h>
#include <sys/mman.h>

#include <cstring>

#include "base/bytes.h"
#include "base/fail.h"
#include "base/ring.h"
#include "base/units.h"
#include "recording/perf_format.h"

namespace hwtrace::capture::perf {
namespace {

std::string explain_denial(System& system, const perf_event_attr& attr, bool cpu_wide) {
  const int level =
      std::atoi(system.read_text("/proc/sys/kernel/perf_event_paranoid").value_or("2").c_str());
  const int needed = cpu_wide ? 0 : attr.exclude_kernel ? 2 : 1;
  if (level <= needed) {
    return "the target belongs to another user or is setuid, or a container or security policy "
           "forbids perf_event_open; run as root, outside the container";
  }
  const char* what = cpu_wide ? "whole CPUs" : attr.exclude_kernel ? "a process" : "the kernel";
  return fmt::format(
      "kernel.perf_event_paranoid is {}, which forbids tracing {}; run as root, or "
      "'sudo sysctl kernel.perf_event_paranoid={}'",
      level, what, needed);
}

}  // namespace

perf_event_attr base_attr(const Scope& scope) {
  perf_event_attr attr{};
  attr.size = sizeof attr;
  attr.sample_period = 1;
  attr.sample_type = PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_CPU | PERF_SAMPLE_IDENTIFIER;
  attr.sample_id_all = 1;
  attr.disabled = 1;
  attr.inherit = !scope.threads.empty();
  attr.enable_on_exec = scope.from_exec;
  attr.exclude_kernel = 1;
  return attr;
}

perf_event_attr dummy_attr(const Scope& scope) {
  perf_event_attr attr = base_attr(scope);
  attr.type = PERF_TYPE_SOFTWARE;
  attr.config = PERF_COUNT_SW_DUMMY;
  return attr;
}

std::string explain_refusal(System& system, int error, const perf_event_attr& attr, bool cpu_wide) {
  switch (error) {
    case EACCES:
    case EPERM:
      return explain_denial(system, attr, cpu_wide);
    case EBUSY:
      return "the trace unit is already in use; end the other perf, gdb or hwtrace session, or "
             "use --source soft";
    case ESRCH:
      return "the target has ended";
    case ENODEV:
      return "a CPU is offline or has no trace unit; leave it out of --cpus";
    case EMFILE:
      return "it takes two descriptors for each thread and CPU; raise 'ulimit -n'";
    case ENOSPC:
      return "no debug register is free; use at most four triggers, and no debugger";
    case ENOSYS:
      return "this kernel was built without perf events";
    default:
      return fmt::format("the kernel refuses the settings ({})", std::strerror(error));
  }
}

void fail_to_map(int error, std::uint64_t size) {
  if (error == EPERM) {
    fail(
        "cannot lock a buffer of {} for each CPU in memory; use a smaller --buffer or --ring, or "
        "raise 'ulimit -l' or the sysctl kernel.perf_event_mlock_kb",
        size_option_text(size));
  }
  if (error == ENOMEM) {
    fail(
        "the kernel cannot allocate a buffer of {}, or finds no CoreSight sink for it; use a "
        "smaller --buffer or --ring",
        size_option_text(size));
  }
  fail_with_errno(error, "cannot map the kernel's trace buffer");
}

CpuEvents::CpuEvents(System& system, const perf_event_attr& attr, const Scope& scope,
                     std::int32_t cpu, std::size_t data_size)
    : system_(&system), attr_(attr), cpu_wide_(scope.cpu_wide()), cpu_(cpu) {
  if (scope.by_name) {
    idle_owner_ = system.perf_event_open(&attr, 0, cpu, -1);
    if (!idle_owner_) refuse(errno);
  }
  for (const std::int32_t thread : scope.cpu_wide() ? std::vector{-1} : scope.threads) {
    UniqueFd opened = system.perf_event_open(&attr, thread, cpu, -1);
    if (!opened && errno != ESRCH) refuse(errno);
    if (opened) events_.push_back({thread, std::move(opened)});
  }
  if (events_.empty() && !idle_owner_) refuse(ESRCH);
  const std::size_t page_size = getpagesize();
  data_size = std::max(data_size, page_size);
  memory_ = DeviceMemory(system, descriptor(), page_size + data_size, PROT_READ | PROT_WRITE);
  if (!memory_) fail_to_map(errno, data_size);
  for (std::size_t index = 1; index < events_.size(); ++index) {
    if (control(events_[index].descriptor, PERF_EVENT_IOC_SET_OUTPUT, descriptor()) != 0) {
      fail_errno("cannot share a trace buffer between threads");
    }
  }
}

void CpuEvents::refuse(int error) const {
  fail("cannot trace on CPU {}: {}", cpu_, explain_refusal(*system_, error, attr_, cpu_wide_));
}

int CpuEvents::control(const UniqueFd& event, unsigned long request,
                       std::uintptr_t argument) const {
  return !event || system_->ioctl(event.get(), request, argument) == 0 ? 0 : errno;
}

int CpuEvents::open_member(ThreadEvent& leader, const Member& member) {
  const UniqueFd& opened = leader.members.emplace_back(
      system_->perf_event_open(&member.attr, leader.thread, cpu_, leader.descriptor.get()));
  if (!opened) return errno == ESRCH ? 0 : errno;
  return member.writes_records ? control(opened, PERF_EVENT_IOC_SET_OUTPUT, descriptor()) : 0;
}

int CpuEvents::set_filter(const std::string& text) {
  filter_ = text;
  int error = 0;
  for (const ThreadEvent& event : events_) {
    if (!error) error = control(event.descriptor, PERF_EVENT_IOC_SET_FILTER, Address(text.c_str()));
  }
  return error;
}

int CpuEvents::add_member(const perf_event_attr& attr, bool writes_records) {
  members_.push_back({attr, writes_records});
  int error = 0;
  for (ThreadEvent& leader : events_) {
    if (!error) error = open_member(leader, members_.back());
  }
  return error;
}

int CpuEvents::change_member(std::size_t index, const perf_event_attr& attr) {
  members_.at(index).attr = attr;
  int error = 0;
  for (const ThreadEvent& leader : events_) {
    if (!error)
      error = control(leader.members.at(index), PERF_EVENT_IOC_MODIFY_ATTRIBUTES, Address(&attr));
  }
  return error;
}

int CpuEvents::set_enabled(bool enabled) {
  enabled_ = enabled;
  const unsigned long request = enabled ? PERF_EVENT_IOC_ENABLE : PERF_EVENT_IOC_DISABLE;
  int error = 0;
  for (const ThreadEvent& event : events_) {
    if (!error) error = control(event.descriptor, request);
  }
  return error;
}

void CpuEvents::add_thread(std::int32_t thread) {
  ThreadEvent event{thread, system_->perf_event_open(&attr_, thread, cpu_, -1)};
  int error =
      event.descriptor ? control(event.descriptor, PERF_EVENT_IOC_SET_OUTPUT, descriptor()) : errno;
  if (!error && !filter_.empty()) {
    error = control(event.descriptor, PERF_EVENT_IOC_SET_FILTER, Address(filter_.c_str()));
  }
  for (const Member& member : members_) {
    if (!error) error = open_member(event, member);
  }
  if (!error && enabled_) error = control(event.descriptor, PERF_EVENT_IOC_ENABLE);
  if (error != 0 && error != ESRCH) refuse(error);
  if (!error) events_.push_back(std::move(event));
}

void CpuEvents::remove_thread(std::int32_t thread) {
  std::erase_if(events_, [thread](const ThreadEvent& event) { return event.thread == thread; });
}

void CpuEvents::drain(const std::function<void(Bytes)>& take) {
  const Bytes ring = memory_.bytes().subspan(getpagesize());
  const std::uint64_t head = __atomic_load_n(&page().data_head, __ATOMIC_ACQUIRE);
  for (std::uint64_t tail = page().data_tail; tail < head;) {
    const auto header = load<perf_event_header>(&ring[tail % ring.size()]);
    const auto [first, second] = ring_parts(ring, tail, tail + header.size);
    joined_.assign(first.begin(), first.end());
    joined_.append_range(second);
    tail += std::max<std::size_t>(header.size, sizeof header);
    __atomic_store_n(&page().data_tail, tail, __ATOMIC_RELEASE);
    if (header.size >= sizeof header + sizeof(recording::perf::Trailer)) take(joined_);
  }
}

int CpuEvents::wait_descriptor() const {
  if (idle_owner_) return idle_owner_.get();
  return hung_up_ < events_.size() ? events_[hung_up_].descriptor.get() : -1;
}

perf_event_mmap_page& CpuEvents::page() const {
  return *reinterpret_cast<perf_event_mmap_page*>(memory_.data());
}

std::optional<TickRate> CpuEvents::rate() const {
  const volatile perf_event_mmap_page& shared = page();
  for (;;) {
    const std::uint32_t version = __atomic_load_n(&shared.lock, __ATOMIC_ACQUIRE);
    const bool valid = shared.cap_user_time_zero;
    const TickRate rate{shared.time_shift, shared.time_mult, shared.time_zero};
    if (shared.lock != version || version % 2 != 0) continue;
    return valid ? std::optional(rate) : std::nullopt;
  }
}

std::optional<TickRate> kernel_tick_rate(System& system, std::int32_t cpu) {
  return CpuEvents(system, dummy_attr({}), {}, cpu, 0).rate();
}

void wait_for_any(const std::vector<CpuEvents*>& all, int timeout_ms) {
  std::vector<pollfd> waits;
  waits.reserve(all.size());
  for (const CpuEvents* events : all) waits.push_back({events->wait_descriptor(), POLLIN, 0});
  poll(waits.data(), waits.size(), timeout_ms);
  for (std::size_t index = 0; index < all.size(); ++index) {
    if ((waits[index].revents & POLLHUP) != 0) all[index]->hung_up();
  }
}

sideband::Record stamp_of(Bytes bytes) {
  using recording::perf::Trailer;
  const auto trailer = load<Trailer>(bytes.last(sizeof(Trailer)).data());
  return {.time = trailer.time, .task = {trailer.pid, trailer.tid}, .cpu = trailer.cpu};
}

}  // namespace hwtrace::capture::perf
