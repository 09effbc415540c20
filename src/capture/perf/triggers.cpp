#include "capture/perf/triggers.h"

#include <linux/hw_breakpoint.h>

#include <algorithm>
#include <filesystem>

#include "base/bytes.h"
#include "base/fail.h"

namespace hwtrace::capture::perf {
namespace {

constexpr std::size_t debug_registers = 4;

// `aux_action` is newer than the headers of most distributions.
constexpr std::size_t aux_action_offset = 116;
enum AuxAction : std::uint8_t { start_paused = 1, pause_aux = 2, resume_aux = 4 };

void set_aux_action(perf_event_attr& attr, AuxAction action) {
  store(reinterpret_cast<std::uint8_t*>(&attr) + aux_action_offset, std::uint32_t{action});
}

}  // namespace

Triggers::Triggers(const RecordOptions& options, const Selection& selection, const Scope& scope)
    : scope_(scope), times_calls_(options.slower_than != 0), calls_(options.slower_than) {
  const pt::Gate& gate = selection.gate();
  for (const auto& [places, role] :
       {std::pair(&gate.starts, Role::start), std::pair(&gate.stops, Role::stop),
        std::pair(&gate.snapshots, Role::snapshot)}) {
    for (const Address place : *places) {
      const std::optional<FilePlace> not_yet = selection.unmapped_place(place);
      breakpoints_.push_back({role, not_yet ? 0 : place, not_yet});
    }
  }
  if (!times_calls_) return;
  if (std::ranges::any_of(gate.snapshots, is_kernel_address)) {
    fail_usage("the perf source cannot time a function of the kernel; leave out --slower-than");
  }
  do {
    breakpoints_.push_back({Role::return_address});
  } while (breakpoints_.size() < debug_registers);
}

void Triggers::adjust(perf_event_attr& trace) const {
  const auto starts = [](const Breakpoint& breakpoint) { return breakpoint.role == Role::start; };
  if (std::ranges::any_of(breakpoints_, starts)) set_aux_action(trace, start_paused);
}

perf_event_attr Triggers::attr_of(const Breakpoint& breakpoint) const {
  perf_event_attr attr = base_attr(scope_);
  attr.type = PERF_TYPE_BREAKPOINT;
  attr.bp_type = HW_BREAKPOINT_X;
  attr.bp_addr = breakpoint.address;
  attr.bp_len = sizeof(long);
  attr.disabled = breakpoint.address == 0;
  attr.enable_on_exec = 0;
  attr.exclude_kernel = !is_kernel_address(breakpoint.address);
  attr.wakeup_events = 1;
  if (breakpoint.role <= Role::stop) {
    set_aux_action(attr, breakpoint.role == Role::start ? resume_aux : pause_aux);
  } else if (times_calls_) {
    ask_for_hits(attr);
  }
  return attr;
}

void Triggers::install(System& system, CpuEvents& trace) const {
  for (const Breakpoint& breakpoint : breakpoints_) {
    const perf_event_attr attr = attr_of(breakpoint);
    const bool switches = breakpoint.role <= Role::stop;
    const int error = trace.add_member(attr, !switches);
    if (switches && (error == EINVAL || error == EOPNOTSUPP)) fail_without_pause();
    if (error == 0) continue;
    fail("cannot set a trigger at {:x}: {}", breakpoint.address,
         explain_refusal(system, error, attr, scope_.cpu_wide()));
  }
}

void Triggers::move(Breakpoint& breakpoint, Address address,
                    const std::vector<CpuEvents*>& traces) const {
  breakpoint.address = address;
  for (CpuEvents* trace : traces) {
    if (const int error =
            trace->change_member(&breakpoint - breakpoints_.data(), attr_of(breakpoint))) {
      fail_with_errno(error, fmt::format("cannot move a breakpoint to {:x}", address));
    }
  }
}

bool Triggers::await_code() const {
  return std::ranges::any_of(
      breakpoints_, [](const Breakpoint& breakpoint) { return breakpoint.not_yet.has_value(); });
}

void Triggers::place_in(std::int32_t pid, const std::vector<CpuEvents*>& traces) {
  for (const MemoryRegion& region : memory_regions(pid)) {
    if (!region.executable || !region.has_file()) continue;
    for (Breakpoint& breakpoint : breakpoints_) {
      const std::optional<FilePlace>& place = breakpoint.not_yet;
      if (!place || place->offset - region.file_offset >= region.end - region.start) continue;
      if (std::error_code missing;
          !std::filesystem::equivalent(place->path, path_to_open(pid, region), missing)) {
        continue;
      }
      move(breakpoint, region.start + place->offset - region.file_offset, traces);
      breakpoint.not_yet.reset();
    }
  }
}

void Triggers::take_sample(Bytes sample) {
  hits_.push_back(times_calls_ ? read_hit(sample) : Hit{});
}

bool Triggers::has(Role role, Address address) const {
  return std::ranges::any_of(breakpoints_, [&](const Breakpoint& breakpoint) {
    return breakpoint.role == role && breakpoint.address == address;
  });
}

bool Triggers::snapshot_due(const std::vector<CpuEvents*>& traces) {
  std::vector<Hit> hits = std::exchange(hits_, {});
  const std::vector<std::int32_t> ended = std::exchange(ended_, {});
  if (!times_calls_) return !hits.empty();
  std::ranges::stable_sort(hits, {}, &Hit::time);
  bool due = false;
  for (const Hit& hit : hits) {
    if (has(Role::snapshot, hit.ip)) {
      calls_.enter(hit);
    } else {
      due |= calls_.leave(hit);
    }
  }
  for (const std::int32_t tid : ended) calls_.forget(tid);
  watch_returns(traces);
  return due;
}

// Takes free breakpoints first, since a place that was returned to is likely to be again.
void Triggers::watch_returns(const std::vector<CpuEvents*>& traces) {
  const std::vector<Address> awaited =
      calls_.awaited(std::ranges::count(breakpoints_, Role::return_address, &Breakpoint::role));
  const auto worth = [&](const Breakpoint& breakpoint) {
    if (breakpoint.role != Role::return_address) return 3;
    if (std::ranges::contains(awaited, breakpoint.address)) return 2;
    return breakpoint.address != 0 ? 1 : 0;
  };
  for (const Address address : awaited) {
    if (has(Role::return_address, address) || is_kernel_address(address)) continue;
    move(*std::ranges::min_element(breakpoints_, {}, worth), address, traces);
  }
}

void fail_without_pause() {
  fail(
      "--start-at and --stop-at need a kernel that can pause a trace, Linux 6.13 or later; use "
      "--filter, or --source soft");
}

}  // namespace hwtrace::capture::perf
