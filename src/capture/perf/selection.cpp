#include "capture/perf/selection.h"

#include <linux/hw_breakpoint.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <algorithm>
#include <cstring>
#include <filesystem>

#include "base/bytes.h"
#include "base/fail.h"
#include "capture/controls.h"
#include "capture/places.h"
#include "capture/pt_hardware.h"
#include "image/elf_file.h"

namespace hwtrace::capture::perf {
namespace {

// `aux_action` is newer than the headers of most distributions.
constexpr std::size_t aux_action_offset = 116;
enum AuxAction : std::uint8_t {
  no_aux_action = 0,
  start_paused = 1,
  pause_aux = 2,
  resume_aux = 4
};

// A file that is not mapped yet is placed here, where no code can be, to look up its names.
constexpr Address first_pretended_address = Address{1} << 60;
constexpr Address pretended_file_size = Address{1} << 40;

void set_aux_action(perf_event_attr& attr, AuxAction action) {
  store(reinterpret_cast<std::uint8_t*>(&attr) + aux_action_offset, std::uint32_t{action});
}

bool is_kernel_address(Address address) { return address >> 63 != 0; }

bool is_pretended(Address address) { return address >> 60 == 1; }

// What the dynamic loader does. Any other call means that the program itself has begun.
bool is_loader_call(std::uint64_t number) {
  static constexpr std::uint64_t calls[] = {
    SYS_execve,
    SYS_brk,
    SYS_mmap,
    SYS_munmap,
    SYS_mprotect,
    SYS_openat,
    SYS_close,
    SYS_read,
    SYS_pread64,
    SYS_fstat,
    SYS_newfstatat,
    SYS_faccessat,
    SYS_readlinkat,
    SYS_getcwd,
    SYS_uname,
#if defined(__x86_64__)
    SYS_access,
    SYS_open,
    SYS_stat,
    SYS_readlink,
    SYS_arch_prctl,
#endif
  };
  return std::ranges::find(calls, number) != std::end(calls);
}

}  // namespace

Selection::Selection(Recorder& recorder, Target& target, const KernelCode* kernel,
                     unsigned address_ranges)
    : recorder_(recorder), gate_(recorder.controls().new_gate()) {
  if (!gate_.selects() && recorder.controls().all_found()) return;
  if (kernel != nullptr) recorder.controls().map_kernel(gate_, kernel->symbols());
  try {
    if (target.pid() && recorder.options().cpus.empty()) {
      if (target.is_launched()) hold(target);
      map_process(*target.pid());
      map_files_loaded_later();
    }
    recorder.controls().check_all_found();
    for (const HardwareRange& range : hardware_ranges(gate_, address_ranges)) {
      filter_text_ += (filter_text_.empty() ? "" : ",") + range_text(range.range, range.stops);
    }
  } catch (const Error& error) {
    abandon();
    if (recorder.controls().all_found()) throw;
    fail("{}; for a library that is loaded later, give its path after the @", error.what());
  }
}

Selection::~Selection() { abandon(); }

// None of the command's own code has run, so it is as if it had never started.
void Selection::abandon() {
  if (held_ == 0) return;
  kill(held_, SIGKILL);
  waitpid(std::exchange(held_, 0), nullptr, 0);
}

void Selection::let_go() {
  if (held_ != 0) ptrace(PTRACE_DETACH, std::exchange(held_, 0), nullptr, nullptr);
}

void Selection::adjust(perf_event_attr& trace) const {
  if (gate_.waits_for_start) set_aux_action(trace, start_paused);
}

void Selection::install(System& system, const Scope& scope, CpuEvents& trace) const {
  if (!filter_text_.empty()) {
    const int error = trace.control(PERF_EVENT_IOC_SET_FILTER,
                                    reinterpret_cast<std::uintptr_t>(filter_text_.c_str()));
    if (error != 0)
      fail("the kernel refuses the address filter '{}': {}", filter_text_, std::strerror(error));
  }
  for (const auto& [places, action] :
       {std::pair(&gate_.starts, resume_aux), std::pair(&gate_.stops, pause_aux),
        std::pair(&gate_.snapshots, no_aux_action)}) {
    for (const Address place : *places) {
      if (is_pretended(place))
        fail(
            "the perf source cannot set a trigger in a library that is loaded later; use --pid "
            "once it is, or --source soft");
      perf_event_attr attr = base_attr(scope);
      attr.type = PERF_TYPE_BREAKPOINT;
      attr.bp_type = HW_BREAKPOINT_X;
      attr.bp_addr = place;
      attr.bp_len = sizeof(long);
      attr.disabled = attr.enable_on_exec = 0;
      attr.exclude_kernel = !is_kernel_address(place);
      attr.wakeup_events = 1;
      set_aux_action(attr, action);
      const int error = trace.add_member(attr, action == no_aux_action);
      if (action != no_aux_action && (error == EINVAL || error == EOPNOTSUPP)) fail_without_pause();
      if (error != 0)
        fail("cannot set a trigger at {:x}: {}", place,
             explain_refusal(system, error, attr, scope.cpu_wide()));
    }
  }
}

void Selection::hold(Target& target) {
  const std::int32_t pid = target.pid().value_or(0);
  if (ptrace(PTRACE_SEIZE, pid, nullptr, PTRACE_O_TRACEEXEC | PTRACE_O_TRACESYSGOOD) != 0) {
    fail_errno("cannot hold the command with ptrace while its filters and triggers are placed");
  }
  target.release();
  held_ = pid;
  if (waitpid(pid, nullptr, 0) != pid) fail_errno("cannot wait for the command");
  do {
    map_process(pid);
  } while (!recorder_.controls().all_found() && run_to_next_loader_call());
}

// Stops after each of the loader's system calls. Returns false once it has finished.
bool Selection::run_to_next_loader_call() {
  int signal = 0;
  for (;;) {
    int status = 0;
    ptrace(PTRACE_SYSCALL, held_, nullptr, signal);
    if (waitpid(held_, &status, 0) != held_ || !WIFSTOPPED(status)) {
      held_ = 0;
      fail("the command ended before its libraries were loaded");
    }
    const bool at_call = WSTOPSIG(status) == (SIGTRAP | 0x80);
    signal = at_call || status >> 16 != 0 ? 0 : WSTOPSIG(status);
    __ptrace_syscall_info call{};
    if (!at_call || ptrace(PTRACE_GET_SYSCALL_INFO, held_, sizeof call, &call) < 0) continue;
    if (call.op != PTRACE_SYSCALL_INFO_ENTRY) return true;
    if (!is_loader_call(call.entry.nr)) return false;
  }
}

void Selection::map_process(std::int32_t pid) {
  for (const MemoryRegion& region : memory_regions(pid)) {
    const auto is_same = [&](const MemoryRegion& known) {
      return known.start == region.start && known.end == region.end;
    };
    if (region.executable && region.has_file() && std::ranges::none_of(regions_, is_same))
      map(region, pid);
  }
}

void Selection::map_files_loaded_later() {
  Address base = first_pretended_address;
  for (const Selector& selector : selectors_of(recorder_.options())) {
    const auto is_named = [&](const MemoryRegion& known) {
      return selector.applies_to(known.path);
    };
    if (std::ranges::any_of(regions_, is_named) || access(selector.file.c_str(), R_OK) != 0)
      continue;
    const image::ElfFile file(selector.file);
    for (const image::Segment& segment : file.segments()) {
      if (!segment.executable) continue;
      map({.start = base + segment.offset,
           .end = base + segment.offset + segment.size,
           .file_offset = segment.offset,
           .path = std::filesystem::canonical(selector.file)},
          getpid());
    }
    base += pretended_file_size;
  }
}

void Selection::map(const MemoryRegion& region, std::int32_t pid) {
  const std::string path = path_to_open(pid, region);
  recorder_.controls().map(gate_, mapping_of(pid, region), path);
  regions_.push_back(region);
  regions_.back().path = path;
}

// The kernel takes user code by file and offset, and follows that through every mapping.
std::string Selection::range_text(const AddressRange& range, bool stops) const {
  const char* action = stops ? "stop" : "filter";
  const std::uint64_t size = range.last - range.first + 1;
  if (is_kernel_address(range.first)) {
    if (!levels_of(recorder_.options()).kernel) fail_usage("a range in the kernel needs --kernel");
    return fmt::format("{} {:#x}/{:#x}", action, range.first, size);
  }
  const auto region = std::ranges::find_if(regions_, [&](const MemoryRegion& candidate) {
    return candidate.start <= range.first && range.last < candidate.end;
  });
  if (region == regions_.end()) {
    fail(
        "the perf source takes a range of user code only within one file of one process, which "
        "{:x}-{:x} is not",
        range.first, range.last + 1);
  }
  if (region->path.find_first_of(" ,\n") != std::string::npos) {
    fail("the kernel cannot take a space or a comma in the path of a filter; copy {} elsewhere",
         region->path);
  }
  return fmt::format("{} {:#x}/{:#x}@{}", action, range.first - region->start + region->file_offset,
                     size, region->path);
}

void fail_without_pause() {
  fail(
      "--start-at and --stop-at need a kernel that can pause a trace, Linux 6.13 or later; use "
      "--filter, or --source soft");
}

}  // namespace hwtrace::capture::perf
