#include "capture/perf_kernel.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cinttypes>
#include <csignal>

#include "base/bytes.h"
#include "capture/clock.h"
#include "recording/stage.h"

namespace hwtrace::test {
namespace {

constexpr std::size_t kernel_page = 4096;

struct AddressFilter {
  std::string action;
  std::uint64_t start = 0;
  std::uint64_t size = 0;
  std::string path;
};

std::vector<AddressFilter> parse_filters(const std::string& text) {
  std::vector<AddressFilter> filters;
  for (const std::string& item : text.empty() ? std::vector<std::string>{} : split(text, ',')) {
    AddressFilter& filter = filters.emplace_back(AddressFilter{item.substr(0, item.find(' '))});
    std::sscanf(item.c_str(), "%*s %" SCNx64 "/%" SCNx64, &filter.start, &filter.size);
    if (const auto at = item.find('@'); at != item.npos) filter.path = item.substr(at + 1);
  }
  return filters;
}

}  // namespace

perf_event_mmap_page& PerfKernel::Event::page() const {
  return *reinterpret_cast<perf_event_mmap_page*>(data.value().bytes().data());
}

unsigned PerfKernel::Event::aux_action() const {
  return load<std::uint32_t>(bytes_of(attr).data() + 116);
}

bool PerfKernel::Event::is_open() const {
  pollfd end{other_end.get(), POLLOUT, 0};
  return other_end && poll(&end, 1, 0) == 1 && (end.revents & POLLERR) == 0;
}

PerfKernel::PerfKernel(const std::string& pmu) : is_pt_(pmu == "intel_pt") {
  has_pt = is_pt_;
  const std::string folder = "/sys/bus/event_source/devices/" + pmu + '/';
  put(folder + "type", std::to_string(pmu_type));
  using Files = std::initializer_list<std::pair<const char*, const char*>>;
  if (is_pt_) {
    for (const auto& [file, text] : Files{{"caps/mtc", "1"},
                                          {"caps/psb_cyc", "1"},
                                          {"caps/ip_filtering", "1"},
                                          {"caps/mtc_periods", "249"},
                                          {"caps/cycle_thresholds", "3fff"},
                                          {"caps/psb_periods", "3f"},
                                          {"caps/num_address_ranges", "2"},
                                          {"max_nonturbo_ratio", "32"},
                                          {"tsc_art_ratio", "64:1"}}) {
      put(folder + file, text);
    }
    return;
  }
  put(folder + "format/contextid", "config:14");
  for (const std::int32_t cpu : parse_cpu_list("all")) {
    for (const auto& [file, text] : Files{{"trcidr/trcidr0", "0x28000ea1"},
                                          {"trcidr/trcidr1", "0x4100f433"},
                                          {"trcidr/trcidr2", "0x00000488"},
                                          {"trcidr/trcidr8", "0x00000000"},
                                          {"mgmt/trcauthstatus", "0x000000cc"}}) {
      put(fmt::format("{}cpu{}/{}", folder, cpu, file), text);
    }
  }
}

void PerfKernel::set_paranoia(int level) {
  paranoia_ = level;
  put("/proc/sys/kernel/perf_event_paranoid", std::to_string(level));
}

UniqueFd PerfKernel::perf_event_open(const void* attr, int pid, int cpu, int group) {
  const std::lock_guard lock(mutex);
  Event event{.attr = load<perf_event_attr>(attr), .pid = pid, .cpu = cpu, .leader = find(group)};
  if (const int error = check(event)) return UniqueFd(refuse(error));
  std::array<int, 2> ends{};
  std::ignore = pipe2(ends.data(), O_CLOEXEC);
  event.descriptor = ends[0];
  event.other_end.reset(ends[1]);
  event.enabled = !event.attr.disabled;
  events_.push_front(std::move(event));
  return UniqueFd(ends[0]);
}

int PerfKernel::check(const Event& event) const {
  const perf_event_attr& attr = event.attr;
  const bool denied = paranoia_ > 2 || (paranoia_ > 1 && !attr.exclude_kernel) ||
                      (paranoia_ > 0 && event.pid == -1);
  if (!privileged && denied) return EACCES;
  if (event.pid == -1 && event.cpu == -1) return EINVAL;
  if (event.pid > 0 && kill(event.pid, 0) != 0) return ESRCH;
  if (event.aux_action() != 0 && !can_pause) return EINVAL;
  if (attr.type == PERF_TYPE_BREAKPOINT) {
    if (attr.bp_type != 4 || attr.bp_len != 8 || attr.sample_period == 0) return EINVAL;
    const bool led_by_trace = event.leader != nullptr && event.leader->attr.type == pmu_type;
    if (event.aux_action() != 0 && (!led_by_trace || std::popcount(event.aux_action()) != 1))
      return EINVAL;
    const auto is_sibling = [&](const Event& other) { return other.leader == event.leader; };
    return std::ranges::count_if(events_, is_sibling) >= 4 ? ENOSPC : 0;
  }
  if (attr.type != pmu_type) return attr.type == PERF_TYPE_SOFTWARE ? 0 : ENOENT;
  return unit_is_busy ? EBUSY : check_config(attr.config);
}

int PerfKernel::check_config(std::uint64_t config) const {
  if (!is_pt_) return (config & ~0x3000d100ULL) != 0 ? EINVAL : 0;
  const auto offers = [config](std::uint32_t periods, unsigned shift) {
    return (periods >> (config >> shift & 15) & 1) != 0;
  };
  const bool valid = (config & ~0x0f7bfe23ULL) == 0 && (config & 0x2001) != 0x2000 &&
                     offers(stand_in_mtc_periods, 14) && offers(stand_in_cyc_thresholds, 19) &&
                     offers(stand_in_psb_periods, 24);
  return valid ? 0 : EINVAL;
}

int PerfKernel::ioctl(int descriptor, unsigned long request, std::uintptr_t argument) {
  const std::lock_guard lock(mutex);
  Event* event = find(descriptor);
  if (event == nullptr) return refuse(EBADF);
  switch (request) {
    case 0x2400:
      event->enabled = true;
      return 0;
    case 0x2401:
      if (std::exchange(event->enabled, false) && event->aux) hand_over(*event);
      return 0;
    case 0x2405:
      event->output = find(static_cast<int>(argument));
      return event->output && event->output->data && event->output->cpu == event->cpu &&
                     !event->data
                 ? 0
                 : refuse(EINVAL);
    case 0x40082406:
      return set_filter(*event, reinterpret_cast<const char*>(argument));
    case 0x4008240b:
      return move_breakpoint(*event, load<perf_event_attr>(reinterpret_cast<void*>(argument)));
    default:
      return refuse(ENOTTY);
  }
}

int PerfKernel::move_breakpoint(Event& event, const perf_event_attr& attr) {
  perf_event_attr moved = event.attr;
  moved.bp_addr = attr.bp_addr;
  moved.disabled = attr.disabled;
  if (as_text(bytes_of(moved)) != as_text(bytes_of(attr))) return refuse(EINVAL);
  event.attr = attr;
  event.enabled = !attr.disabled;
  return 0;
}

int PerfKernel::set_filter(Event& event, const std::string& text) const {
  const std::vector<AddressFilter> parsed = parse_filters(text);
  for (const AddressFilter& filter : parsed) {
    if (filter.size == 0 || (filter.action != "filter" && filter.action != "stop"))
      return refuse(EINVAL);
    if (!filter.path.empty() && !std::filesystem::is_regular_file(filter.path))
      return refuse(ENOENT);
    if (!filter.path.empty() && event.pid == -1) return refuse(EOPNOTSUPP);
  }
  if (parsed.size() > address_ranges) return refuse(EOPNOTSUPP);
  event.filter = text;
  return 0;
}

void* PerfKernel::mmap(std::size_t size, int protection, int descriptor, std::uint64_t offset) {
  const std::lock_guard lock(mutex);
  Event& event = *find(descriptor);
  if (const int error = map_error(event, size, offset)) {
    errno = error;
    return MAP_FAILED;
  }
  if (offset != 0) {
    event.overwrite = (protection & PROT_WRITE) == 0;
    return event.aux.emplace(size).map(protection);
  }
  void* memory = event.data.emplace(size).map(protection);
  event.page().cap_user_time_zero = trusts_tsc;
  event.page().time_mult = 1;
  return memory;
}

int PerfKernel::map_error(Event& event, std::size_t size, std::uint64_t offset) {
  if ((event.cpu == -1 && event.attr.inherit) || event.output != nullptr) return EINVAL;
  if (offset == 0)
    return size % kernel_page == 0 && std::has_single_bit(size - kernel_page) ? 0 : EINVAL;
  if (!event.data || offset < event.data->bytes().size() || event.page().aux_offset != offset ||
      event.page().aux_size != size || size < kernel_page || !std::has_single_bit(size)) {
    return EINVAL;
  }
  if (size > lockable_bytes) return EPERM;
  return has_sink ? 0 : ENOMEM;
}

void PerfKernel::run(std::int32_t pid, const std::string& path, AddressRange code) {
  const std::lock_guard lock(mutex);
  running_ = pid;
  code_ = code;
  for (Event& event : events_) event.enabled |= event.attr.enable_on_exec;
  report_sideband(PERF_RECORD_COMM, PERF_RECORD_MISC_COMM_EXEC, packed(pid, pid) + "known");
  const std::array<std::uint64_t, 6> range{code.first, kernel_page};
  report_sideband(PERF_RECORD_MMAP2, PERF_RECORD_MISC_USER,
                  packed(pid, pid, range, PROT_READ | PROT_EXEC, MAP_PRIVATE) + path);
  for (Event& event : events_) {
    if (!event.attr.context_switch || event.cpu != 0) continue;
    event.pid == -1 ? report(event, PERF_RECORD_SWITCH_CPU_WIDE, 0, packed(0, 0))
                    : report(event, PERF_RECORD_SWITCH, 0, "");
  }
}

void PerfKernel::report_sideband(std::uint32_t type, std::uint16_t misc, const std::string& body) {
  const std::lock_guard lock(mutex);
  for (Event& event : events_) {
    const bool wanted = type == PERF_RECORD_MMAP2 ? event.attr.mmap2 : event.attr.comm;
    if (wanted && event.cpu == 0 && event.enabled) report(event, type, misc, body + '\0');
  }
}

void PerfKernel::report(Event& event, std::uint32_t type, std::uint16_t misc, std::string body) {
  if (!event.data) return;
  perf_event_mmap_page& page = event.page();
  HardwareRing ring{event.data->bytes().subspan(kernel_page), page.data_head};
  const auto whole = [&](std::uint32_t kind, std::uint16_t flags, std::string content) {
    content.resize(align_up(content.size(), 8));
    content +=
        packed(running_, running_, capture::read_ticks(), std::uint64_t{0}, std::uint64_t{1});
    return packed(kind, flags, static_cast<std::uint16_t>(8 + content.size())) + content;
  };
  std::string record = whole(type, misc, std::move(body));
  if (event.lost_records != 0)
    record.insert(0, whole(PERF_RECORD_LOST, 0, packed(std::uint64_t{1}, event.lost_records)));
  if (ring.written + record.size() - __atomic_load_n(&page.data_tail, __ATOMIC_ACQUIRE) >=
      ring.bytes.size()) {
    ++event.lost_records;
    return;
  }
  event.lost_records = 0;
  ring.write(text_bytes(record));
  __atomic_store_n(&page.data_head, ring.written, __ATOMIC_RELEASE);
}

PerfKernel::Event& PerfKernel::trace_event() {
  const std::lock_guard lock(mutex);
  return *std::ranges::find_if(events_,
                               [](const Event& event) { return event.aux && event.cpu == 0; });
}

std::vector<const PerfKernel::Event*> PerfKernel::breakpoints() {
  std::vector<const Event*> found;
  for (const Event& event : events_) {
    if (event.leader == &trace_event()) found.insert(found.begin(), &event);
  }
  return found;
}

void PerfKernel::hit(const Event& breakpoint, Nanoseconds time, Address stack, Address top) {
  const std::lock_guard lock(mutex);
  constexpr std::uint64_t id = 1, cpu = 0, abi = PERF_SAMPLE_REGS_ABI_64, size = 8;
  const std::string sample = packed(id, breakpoint.attr.bp_addr, running_, running_, time, cpu, abi,
                                    stack, size, top, size);
  if (breakpoint.output != nullptr && breakpoint.enabled) {
    report(*breakpoint.output, PERF_RECORD_SAMPLE, 0,
           breakpoint.attr.sample_regs_user ? sample : "");
  }
}

std::set<int> PerfKernel::traced_threads() {
  const std::lock_guard lock(mutex);
  std::set<int> threads;
  for (const Event& event : events_) {
    if (event.attr.type == pmu_type && event.enabled && event.is_open()) threads.insert(event.pid);
  }
  return threads;
}

std::uint64_t PerfKernel::rtit_ctl() { return trace_event().attr.config; }

std::vector<AddressRange> PerfKernel::filters() {
  std::vector<AddressRange> ranges;
  for (const AddressFilter& filter : parse_filters(trace_event().filter)) {
    ranges.push_back({code_.first + filter.start, code_.first + filter.start + filter.size - 1});
  }
  return ranges;
}

// The head moves only at the watermark or at a stop. A full ring disables the event.
void PerfKernel::emit(Bytes packets) {
  const std::lock_guard lock(mutex);
  Event& event = trace_event();
  if (!event.enabled) return;
  HardwareRing ring{event.aux.value().bytes(), event.written};
  const std::uint64_t room =
      event.overwrite
          ? packets.size()
          : ring.bytes.size() -
                (event.written - __atomic_load_n(&event.page().aux_tail, __ATOMIC_ACQUIRE));
  ring.write(packets.first(std::min(room, packets.size())));
  event.written = ring.written;
  if (room < packets.size()) {
    event.enabled = false;
    hand_over(event, PERF_AUX_FLAG_TRUNCATED);
  } else if (!event.overwrite && event.written - event.reported >= event.attr.aux_watermark) {
    hand_over(event);
  }
}

void PerfKernel::hand_over(Event& event, std::uint64_t flags) {
  const std::uint64_t size = event.aux.value().bytes().size();
  const std::uint64_t head = event.overwrite && is_pt_ ? event.written % size : event.written;
  report(event, PERF_RECORD_AUX, 0,
         event.overwrite ? packed(head, size, std::uint64_t{PERF_AUX_FLAG_OVERWRITE})
                         : packed(event.reported, head - event.reported, flags));
  __atomic_store_n(&event.page().aux_head, head, __ATOMIC_RELEASE);
  event.reported = event.written;
}

void PerfKernel::exit() {
  const std::lock_guard lock(mutex);
  for (Event& event : events_) {
    if (event.aux && event.enabled) hand_over(event);
    if (event.aux && event.pid != -1) event.other_end.reset();
  }
}

bool PerfKernel::is_released() { return std::ranges::none_of(events_, &Event::is_open); }

// The newest comes first, since descriptors are used again.
PerfKernel::Event* PerfKernel::find(int descriptor) {
  const auto event = std::ranges::find(events_, descriptor, &Event::descriptor);
  return event == events_.end() ? nullptr : &*event;
}

}  // namespace hwtrace::test
