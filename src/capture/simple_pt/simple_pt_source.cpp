#include "capture/simple_pt/simple_pt_source.h"

#include <fcntl.h>

#include <algorithm>
#include <bit>
#include <map>

#include "base/fail.h"
#include "base/units.h"
#include "capture/controls.h"
#include "capture/guardian.h"
#include "capture/perf/host_sideband.h"
#include "capture/process.h"
#include "capture/pt_hardware.h"
#include "capture/simple_pt/armed.h"
#include "capture/target.h"

namespace hwtrace::capture {
namespace {

using namespace simple_pt;

constexpr unsigned driver_address_ranges = 2;
constexpr std::size_t remembered_end_size = 64 << 10;
constexpr off_t rtit_ctl_msr = 0x570;

// The driver's periods are the register's field plus one, and 0 for "off".
std::string period_setting(std::uint64_t config, bool on, unsigned shift) {
  return std::to_string(on ? (config >> shift & 0xf) + 1 : 0);
}

class SimplePtSource final : public Source {
 public:
  SimplePtSource(Recorder& recorder, System& system)
      : recorder_(recorder),
        options_(recorder.options()),
        system_(system),
        target_(recorder),
        driver_(system),
        unit_(pt_capabilities_by_cpuid(system)) {}

  ~SimplePtSource() override {
    try {
      restore();
    } catch (const Error& error) {
      recorder_.tell(error.what());
    }
  }

  void start() override {
    if (options_.arming == Arming::disarm) return disarm();
    map_rings();
    if (options_.arming == Arming::collect) return collect();
    check_unused();
    TraceFormat format =
        pt_format(system_, unit_, options_,
                  options_.ring_size != 0 ? options_.ring_size : std::bit_floor(ring_size()));
    if (format.kernel) kernel_.emplace(system_);
    const Settings wanted = settings_for(format);
    earlier_ = driver_.settings();
    guardian_.emplace([this] { restore(); });
    driver_.apply(wanted);
    if (options_.arming == Arming::arm) return arm();

    sideband_.emplace(recorder_, system_, perf::Scope{}, kernel_ ? &*kernel_ : nullptr);
    format.rate = sideband_->rate();
    if (!format.rate) fail_without_clock();
    begin(format);
    sideband_->record_present(system_.processes());
    resume();
    target_.release();
  }

  bool poll(std::chrono::milliseconds timeout) override {
    if (!sideband_) return false;
    perf::wait_for_any(sideband_->events(), timeout.count());
    sideband_->drain();
    return target_.running();
  }

  // The driver gives its position only while it is stopped, so it cannot stream without gaps.
  void flush() override {
    if (options_.ring_size == 0) return;
    drain();
    resume();
  }

  void stop() override {
    if (sideband_) drain();
  }

 private:
  struct CpuTrace {
    Driver::Ring ring;
    Buffer* buffer = nullptr;
    std::vector<std::uint8_t> end_at_start;  // if it has changed, the ring has wrapped
  };

  void map_rings() {
    for (const std::int32_t cpu : options_.cpus.empty() ? parse_cpu_list("all") : options_.cpus) {
      if (auto ring = driver_.map(cpu)) {
        const std::size_t end_size = std::min(remembered_end_size, ring->memory.bytes().size());
        cpus_.push_back({std::move(*ring), nullptr, std::vector<std::uint8_t>(end_size)});
      } else if (!options_.cpus.empty()) {
        fail("CPU {} is offline; leave it out of --cpus", cpu);
      }
    }
    if (cpus_.empty()) fail("simple-pt has a buffer for none of the CPUs");
    check_fixed_ring(options_, ring_size(), "simple-pt's pt_buffer_order and pt_num_buffers");
  }

  std::uint64_t ring_size() const { return cpus_.front().ring.memory.bytes().size(); }

  void check_unused() {
    if (driver_.is_tracing()) {
      fail("Intel PT is already in use: simple-pt is tracing; {}",
           settings_before_arming(system_) ? "use --collect or --disarm"
                                           : "stop it with 'sptcmd --disable'");
    }
    for (const CpuTrace& trace : cpus_) {
      const UniqueFd registers =
          system_.open(fmt::format("/dev/cpu/{}/msr", trace.ring.cpu), O_RDONLY);
      std::uint64_t control = 0;
      if (pread(registers.get(), &control, sizeof control, rtit_ctl_msr) > 0 &&
          (control & rtit::enable) != 0) {
        fail("Intel PT is already in use on CPU {}; end the perf or gdb session", trace.ring.cpu);
      }
    }
  }

  Settings settings_for(const TraceFormat& format) {
    const std::uint64_t config = format.config;
    std::map<std::string, std::string> values = {
        {"user", format.user ? "1" : "0"},
        {"kernel", format.kernel ? "1" : "0"},
        {"dis_retc", options_.return_compression ? "0" : "1"},
        {"disable_branch", options_.branches ? "N" : "Y"},
        {"mtc_freq", period_setting(config, (config & rtit::mtc) != 0, rtit::mtc_period_shift)},
        {"cyc_thresh",
         period_setting(config, (config & rtit::cyc) != 0, rtit::cyc_threshold_shift)},
        {"psb_freq", period_setting(config, unit_.psb_periods != 0, rtit::psb_period_shift)},
        {"print_panic_psbs", std::to_string(options_.panic_psbs)}};
    if (options_.panic_psbs != 0 && driver_.get("pt_num_buffers") != "1") {
      fail("--panic-psbs needs simple-pt loaded with pt_num_buffers=1");
    }
    select_process(values);
    select_addresses(values);
    Settings settings = plain_settings();
    for (auto& [parameter, value] : settings)
      value = values.try_emplace(parameter, value).first->second;
    return settings;
  }

  // The unit matches one address space: that of --pid, or of the last exec under --comm. A command
  // alone is traced with all else that runs, so that its children are too.
  void select_process(std::map<std::string, std::string>& values) const {
    if (!options_.pid && options_.comm.empty()) return;
    if (!unit_.cr3_filter)
      fail("{}: this CPU's trace unit cannot filter by process", options_.pid ? "--pid" : "--comm");
    if (options_.pid && !options_.comm.empty())
      fail_usage("the simple-pt source does not support --comm with --pid");
    if (options_.pid == 1) fail_usage("the simple-pt source does not support --pid 1");
    values["cr3_filter"] = std::to_string(options_.pid.value_or(1));
    values["comm_filter"] = options_.comm.substr(0, 15);
  }

  void select_addresses(std::map<std::string, std::string>& values) {
    const pt::Gate gate = gate_known_at_start(recorder_, kernel_ ? kernel_->symbols() : "");
    unsigned index = 0;
    for (const HardwareRange& range :
         hardware_ranges(gate, std::min(driver_address_ranges, unit_.address_ranges))) {
      values[fmt::format("addr{}_start", index)] = std::to_string(range.range.first);
      values[fmt::format("addr{}_end", index)] = std::to_string(range.range.last);
      values[fmt::format("addr{}_cfg", index++)] = std::to_string(range.stops ? 2 : 1);
    }
    for (const auto& [parameter, places] :
         {std::pair("trace_start", &gate.starts), std::pair("trace_stop", &gate.stops)}) {
      if (places->empty()) continue;
      if (places->size() > 1 || !is_kernel_address(places->front())) {
        fail_usage(
            "the simple-pt source takes one --start-at and one --stop-at, both in the kernel");
      }
      values[parameter] = std::to_string(places->front());
    }
  }

  void begin(const TraceFormat& format) {
    recorder_.begin(format);
    for (CpuTrace& trace : cpus_) trace.buffer = &recorder_.open_buffer({.cpu = trace.ring.cpu});
  }

  // A start clears only the first of a ring's buffers, and delays for a trigger only if that has
  // just been written.
  void resume() {
    if (driver_.get("pt_num_buffers") != "1") {
      for (CpuTrace& trace : cpus_) {
        std::ranges::copy(trace.ring.memory.bytes().last(trace.end_at_start.size()),
                          trace.end_at_start.begin());
      }
    }
    if (const std::string trigger = driver_.get("trace_start"); trigger != "0")
      driver_.set("trace_start", trigger);
    driver_.set("start", "1");
  }

  void drain() {
    driver_.set("start", "0");
    if (sideband_) sideband_->drain();
    for (const CpuTrace& trace : cpus_) drain(trace);
    drained_ = true;
  }

  void drain(const CpuTrace& trace) {
    const Bytes ring = trace.ring.memory.bytes();
    const std::uint64_t offset = std::min(driver_.offset(trace.ring.cpu), ring.size());
    const std::size_t unwritten = std::min(trace.end_at_start.size(), ring.size() - offset);
    const bool wrapped =
        !std::ranges::equal(ring.last(unwritten), Bytes(trace.end_at_start).last(unwritten));
    if (wrapped && options_.ring_size == 0 && sideband_) {
      recorder_.tell(
          fmt::format("simple-pt kept only the last {} of CPU {}; load it with a higher "
                      "pt_buffer_order for more",
                      size_option_text(ring.size()), trace.ring.cpu));
    }
    if (drained_ || (wrapped && sideband_)) trace.buffer->mark_loss();
    trace.buffer->write(wrapped ? ring.subspan(offset) : Bytes{}, ring.first(offset));
  }

  void restore() {
    if (!earlier_) return;
    driver_.set("start", "0");
    driver_.apply(*earlier_);
    earlier_.reset();
  }

  void arm() {
    // After a suspend the driver has stopped, and the first arming's settings are still the ones.
    if (!remember_arming(system_,
                         settings_before_arming(system_).value_or(earlier_.value_or(Settings{})))) {
      recorder_.tell(
          "tracefs is not mounted at /sys/kernel/tracing, so user code will show as gaps");
    }
    resume();
    earlier_.reset();
    recorder_.tell(
        "simple-pt is tracing; 'hwtrace record --collect' saves the trace, and 'hwtrace record "
        "--disarm' ends it");
  }

  void collect() {
    if (!settings_before_arming(system_))
      fail("nothing is armed; run 'hwtrace record --arm' first");
    const TraceFormat format = armed_format();
    begin(format);
    const bool was_tracing = driver_.is_tracing();
    drain();
    if (was_tracing) resume();
    if (format.kernel) KernelCode(system_).record(recorder_);
    record_address_spaces(recorder_, system_, driver_);
  }

  TraceFormat armed_format() {
    const auto number = [this](const char* parameter) {
      return std::stoul(driver_.get(parameter));
    };
    RecordOptions armed{.user = number("user") != 0,
                        .kernel = number("kernel") != 0,
                        .timing = Timing::none,
                        .return_compression = number("dis_retc") == 0,
                        .branches = driver_.get("disable_branch") == "N"};
    if (number("mtc_freq") != 0) armed.mtc_period = number("mtc_freq") - 1;
    if (number("cyc_thresh") != 0) armed.timing = Timing::cycles;
    TraceFormat format = pt_format(system_, unit_, armed, std::bit_floor(ring_size()));
    // The reports of ftrace are on the same clock as perf's.
    format.rate = perf::kernel_tick_rate(system_, cpus_.front().ring.cpu);
    return format;
  }

  void disarm() {
    earlier_ = settings_before_arming(system_);
    if (!earlier_) fail("nothing is armed");
    restore();
    forget_arming(system_);
    recorder_.tell("simple-pt has stopped, and its parameters are as they were before --arm");
  }

  Recorder& recorder_;
  const RecordOptions& options_;
  System& system_;
  Target target_;
  Driver driver_;
  PtCapabilities unit_;
  std::vector<CpuTrace> cpus_;
  std::optional<Settings> earlier_;  // while they are to be put back
  std::optional<KernelCode> kernel_;
  std::optional<perf::HostSideband> sideband_;
  std::optional<Guardian> guardian_;
  bool drained_ = false;
};

Availability probe_simple_pt(System& system) {
  if (system.open(simple_pt_device, O_RDONLY)) return {true, "the simple-pt module is loaded"};
  if (errno == EACCES)
    return {false, fmt::format("only root may open {}", simple_pt_device), "run as root"};
  if (!pt_capabilities_by_cpuid(system).present) return {false, "this machine has no Intel PT"};
  return {false, "the simple-pt module is not loaded", "'sudo modprobe simple-pt'"};
}

}  // namespace

SourceType simple_pt_source(System& system) {
  return {.name = "simple-pt",
          .summary = "Intel PT on every CPU, through the simple-pt module",
          .preference = 5,
          .capabilities = {.command = true,
                           .pid = true,
                           .cpus = true,
                           .kernel = true,
                           .comm = true,
                           .cycles = true,
                           .periods = true,
                           .no_return_compression = true,
                           .no_branches = true,
                           .filter = true,
                           .stop_in = true,
                           .start_stop = true,
                           .arming = true},
          .probe = [&system] { return probe_simple_pt(system); },
          .create =
              [&system](Recorder& recorder) {
                return std::make_unique<SimplePtSource>(recorder, system);
              }};
}

}  // namespace hwtrace::capture
