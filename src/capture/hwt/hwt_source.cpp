#include "capture/hwt/hwt_source.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <cstring>
#include <map>
#include <thread>

#include "base/fail.h"
#include "capture/hwt/backend.h"
#include "capture/hwt/images.h"
#include "capture/polled_ring.h"
#include "capture/process.h"
#include "capture/target.h"

namespace hwtrace::capture {
namespace {

using namespace hwt;

constexpr std::uint64_t usual_buffer_size = 16 << 20;
constexpr std::chrono::milliseconds drain_interval(2);

[[noreturn]] void fail_to_allocate(int error, const std::string& backend) {
  switch (error) {
    case ENODEV:
      fail("hwt has no {0} backend, or none of the CPUs is online; run 'kldload {0}'", backend);
    case ENXIO:
      fail("hwt finds no such process");
    case EEXIST:
      fail("hwt is already in use on this target; end the other tracer");
    case EPERM:
      fail(
          "hwt traces only a process of your own user and groups, even for root; run hwtrace as "
          "the target's user");
    case ENOMEM:
      fail("hwt cannot allocate the buffers; use a smaller --buffer, or end other tracers");
    default:
      fail("hwt refuses the session: {}", std::strerror(error));
  }
}

// The order of calls is fixed: ALLOC, SET_CONFIG, START, and only then BUFPTR_GET. There is no safe
// way to stop; the kernel ends the tracing when this process exits.
class HwtSource final : public Source {
 public:
  HwtSource(Recorder& recorder, System& system)
      : recorder_(recorder),
        options_(recorder.options()),
        system_(system),
        target_(recorder),
        buffer_size_(options_.buffer_size != 0 ? options_.buffer_size
                                               : std::max(usual_buffer_size, options_.ring_size)),
        pid_(per_cpu() ? -1 : target_.pid().value_or(-1)) {}

  void start() override {
    backend_ = configure_backend(system_, options_, gate_known_at_start(recorder_, ""));
    allocate();
    first_index_ = per_cpu() ? options_.cpus.front() : 0;
    control_ = open_node(first_index_);
    SetConfig config{
        .config = backend_.config.data(), .size = backend_.config.size(), .version = 1};
    call(control_, set_config_request, config, "configure the trace unit");
    recorder_.begin(backend_.format);
    if (options_.pid) record_process(recorder_, 0, pid_);
    for (const std::int32_t cpu : options_.cpus) follow(cpu);
    read_records();
    NoArguments none;
    call(control_, start_request, none, "start tracing");
    target_.release();
  }

  bool poll(std::chrono::milliseconds timeout) override {
    std::this_thread::sleep_for(std::min(timeout, drain_interval));
    flush();
    return target_.running();
  }

  void flush() override {
    read_records();
    for (auto& [index, node] : nodes_) {
      // Each full page is reported, which shows a lap that the position alone would hide.
      if (node.ring)
        node.ring->drain(std::exchange(node.pages_filled, 0) > buffer_size_ / page_size);
    }
  }

  void stop() override { flush(); }

 private:
  struct Node {
    UniqueFd device;
    DeviceMemory memory;
    std::optional<PolledRing> ring;
    std::uint64_t pages_filled = 0;
  };

  bool per_cpu() const { return !options_.cpus.empty(); }

  template <typename Argument>
  int try_call(const UniqueFd& device, unsigned long request, Argument& argument) {
    return system_.ioctl(device.get(), request, reinterpret_cast<std::uintptr_t>(&argument)) == 0
               ? 0
               : errno;
  }

  template <typename Argument>
  void call(const UniqueFd& device, unsigned long request, Argument& argument, const char* aim) {
    if (try_call(device, request, argument) != 0) fail_errno("hwt cannot {}", aim);
  }

  void allocate() {
    const UniqueFd device = system_.open(device_path, O_RDWR);
    if (!device) fail_errno("cannot open {}", device_path);
    CpuSet cpus{};
    for (const std::uint32_t cpu : options_.cpus) {
      if (cpu >= 8 * sizeof cpus) fail_usage("--cpus: there is no CPU {}", cpu);
      cpus[cpu / 64] |= std::uint64_t{1} << cpu % 64;
    }
    Alloc request{buffer_size_,
                  per_cpu() ? Mode::cpu : Mode::thread,
                  std::max(pid_, 0),
                  &cpus,
                  sizeof cpus,
                  backend_.name.c_str(),
                  &ident_};
    if (const int error = try_call(device, alloc_request, request))
      fail_to_allocate(error, backend_.name);
  }

  UniqueFd open_node(std::int32_t index) {
    const std::string path = fmt::format("{}_{}_{}", device_path, ident_, index);
    UniqueFd node = system_.open(path, O_RDWR);
    if (!node) fail_errno("cannot open {}", path);
    return node;
  }

  // hwt does not tell a thread's id, so each is known by its process's plus its index.
  void follow(std::int32_t index) {
    if (backend_.one_buffer && index != first_index_) return;
    Node& node = nodes_[index];
    node.device = open_node(index);
    node.memory = DeviceMemory(system_, node.device.get(), buffer_size_, PROT_READ);
    if (!node.memory) fail_errno("cannot map hwt's buffer {}", index);
    const BufferOwner owner =
        per_cpu() ? BufferOwner{.cpu = index} : BufferOwner{pid_, pid_ + index};
    if (!per_cpu() && index != 0) recorder_.add({0, {pid_, owner.tid}, sideband::Fork{pid_, pid_}});
    // In thread mode, some kernels go back to the buffer's start at each switch-in.
    const bool restarts = !per_cpu() && !backend_.one_buffer;
    node.ring.emplace(
        node.memory.bytes(), recorder_.open_buffer(owner),
        [this, &node] { return position_of(node); },
        restarts ? PolledRing::Writer::may_restart : PolledRing::Writer::only_wraps);
  }

  std::optional<std::uint64_t> position_of(const Node& node) {
    std::int32_t page = 0;
    std::uint64_t offset = 0;
    PositionGet request{&page, &offset};
    if (try_call(node.device, position_get_request, request) != 0) return std::nullopt;
    return static_cast<std::uint32_t>(page) * page_size + offset;
  }

  void read_records() {
    for (std::int32_t count = max_records_per_call; count == max_records_per_call;) {
      RecordGet request{records_.data(), &count};
      call(control_, record_get_request, request, "give its records");
      for (const Record& record : std::span(records_).first(count)) take(record);
    }
  }

  void take(const Record& record) {
    switch (record.type) {
      case RecordType::thread_create:
        return follow(record.thread_index);
      case RecordType::buffer:
        if (const auto node = nodes_.find(record.position.index); node != nodes_.end())
          ++node->second.pages_filled;
        return;
      case RecordType::executable:
      case RecordType::mmap:
      case RecordType::kernel:
        return take_image(record);
      default:
        return;
    }
  }

  void take_image(const Record& record) {
    std::vector<sideband::Mapping> mappings = mappings_of(record);
    if (record.type == RecordType::executable && !mappings.empty()) {
      const std::string& path = mappings.front().path;
      recorder_.add({0, {pid_, pid_}, sideband::Name{path.substr(path.rfind('/') + 1), true}});
    }
    for (sideband::Mapping& mapping : mappings)
      recorder_.add({0, {pid_, pid_}, std::move(mapping)});
  }

  Recorder& recorder_;
  const RecordOptions& options_;
  System& system_;
  Target target_;
  const std::uint64_t buffer_size_;
  const std::int32_t pid_;
  Backend backend_;
  std::int32_t ident_ = -1;
  std::int32_t first_index_ = 0;
  UniqueFd control_;
  std::map<std::int32_t, Node> nodes_;
  std::vector<Record> records_ = std::vector<Record>(max_records_per_call);
};

Availability probe_hwt(System& system) {
  if (!system.open(device_path, O_RDWR)) {
    if (errno == EACCES)
      return {false, fmt::format("only root and the wheel group may open {}", device_path),
              "run as root"};
    return {false, fmt::format("there is no {}", device_path),
            "on FreeBSD 15 with options HWT_HOOKS, 'kldload hwt pt'"};
  }
  const std::string backend = backend_name(system);
  if (backend.empty()) return {false, "this machine has no Intel PT or CoreSight trace hardware"};
  return {true, "hwt with the backend " + backend};
}

}  // namespace

SourceType hwt_source(System& system) {
  return {
      .name = "hwt",
      .summary = "Intel PT or CoreSight, through FreeBSD's hwt(4)",
      .preference = 4,
      .capabilities = {.command = true,
                       .pid = true,
                       .cpus = true,
                       .kernel = true,
                       .filter = true,
                       .buffer_size = true},
      .probe = [&system] { return probe_hwt(system); },
      .create =
          [&system](Recorder& recorder) { return std::make_unique<HwtSource>(recorder, system); }};
}

}  // namespace hwtrace::capture
