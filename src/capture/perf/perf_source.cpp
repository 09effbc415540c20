#include "capture/perf/perf_source.h"

#include <list>

#include "base/fail.h"
#include "capture/guest/running_guest.h"
#include "capture/perf/aux_stream.h"
#include "capture/perf/host_sideband.h"
#include "capture/perf/named_threads.h"
#include "capture/perf/pmu.h"
#include "capture/perf/triggers.h"

namespace hwtrace::capture {
namespace {

using namespace perf;

constexpr std::uint64_t usual_aux_size = 16 << 20;
constexpr std::uint64_t least_usual_aux_size = 128 << 10;

perf_event_attr trace_attr(const TraceFormat& format, const Scope& scope) {
  perf_event_attr attr = base_attr(scope);
  attr.type = format.pmu_type;
  attr.config = format.config;
  attr.exclude_user = !format.user;
  attr.exclude_kernel = !format.kernel;
  return attr;
}

class PerfSource final : public Source {
 public:
  PerfSource(Recorder& recorder, System& system, TracePmu pmu)
      : recorder_(recorder),
        options_(recorder.options()),
        system_(system),
        pmu_(std::move(pmu)),
        target_(recorder),
        holder_(recorder),
        guest_(recorder) {}

  void start() override {
    scope_.cpus = options_.cpus.empty() ? parse_cpu_list("all") : options_.cpus;
    TraceFormat format = pmu_.format(options_, scope_.cpus, asked_size().value_or(usual_aux_size));
    if (format.kernel) kernel_.emplace(system_);
    const KernelCode* kernel = kernel_ ? &*kernel_ : nullptr;
    const Selection selection(recorder_, target_, holder_, kernel, pmu_.address_ranges());
    const std::vector<std::int32_t> present = choose_threads();
    trace_scope_ = options_.comm.empty() ? scope_ : Scope{.cpus = scope_.cpus, .by_name = true};
    triggers_.emplace(options_, selection, trace_scope_);

    open_streams(format, selection);
    sideband_.emplace(recorder_, system_, scope_, kernel);
    sideband_->on_exit = [this](std::int32_t tid) { triggers_->forget_thread(tid); };
    if (trace_scope_.by_name)
      named_.emplace(recorder_, system_, scope_, traces()).add_present(present);
    complete(format, selection);
    recorder_.begin(format);
    guest_.begin(format.rate.value_or(TickRate{}));
    for (AuxStream& stream : streams_) stream.open_buffer(pmu_.is_coresight());
    sideband_->record_present(present);
    if (!trace_scope_.from_exec) set_enabled(true);
    if (triggers_->await_code()) return holder_.follow(target_.pid().value_or(0));
    holder_.holds() ? holder_.let_go() : target_.release();
  }

  bool poll(std::chrono::milliseconds timeout) override {
    std::vector<CpuEvents*> all = traces();
    for (const auto& more : {sideband_->events(), named_ ? named_->events() : decltype(all)()}) {
      all.append_range(more);
    }
    wait_for_any(all, holder_.follows() ? 1 : timeout.count());
    if (holder_.follows()) await_code();
    if (drain()) {
      flush();
      recorder_.snapshot("--snapshot-at");
    }
    return holder_.follows() || target_.running();
  }

  // The position in a ring that is overwritten is known only while tracing is off.
  void flush() override {
    if (!overwrites()) return;
    drain_stopped();
    set_enabled(true);
    paused_ = true;
  }

  void stop() override {
    holder_.leave();
    if (triggers_->await_code()) recorder_.tell("the library of a trigger was never loaded");
    const bool snapshot_due = drain();
    drain_stopped();
    guest_.finish();
    if (snapshot_due) recorder_.snapshot("--snapshot-at");
  }

 private:
  bool overwrites() const { return options_.ring_size != 0 && !options_.output.empty(); }

  std::optional<std::uint64_t> asked_size() const {
    const std::uint64_t size =
        overwrites() ? std::max(options_.ring_size, options_.buffer_size) : options_.buffer_size;
    if (size == 0) return std::nullopt;
    return std::max<std::uint64_t>(size, getpagesize());
  }

  std::vector<CpuEvents*> traces() {
    std::vector<CpuEvents*> all;
    for (AuxStream& stream : streams_) all.push_back(&stream.events());
    return all;
  }

  void await_code() {
    holder_.serve([this] { triggers_->place_in(target_.pid().value_or(0), traces()); });
    if (!triggers_->await_code()) holder_.leave();
  }

  // Returns the processes that are already running.
  std::vector<std::int32_t> choose_threads() {
    // With --vm, a command only sets how long to record.
    const std::optional<std::int32_t> pid = options_.vm ? options_.vm : target_.pid();
    if (!options_.cpus.empty() || !pid) return system_.processes();
    scope_.from_exec = target_.is_launched() && !holder_.holds() && !options_.vm;
    scope_.threads = threads_of(*pid);
    if (scope_.threads.empty()) fail("process {} has ended", *pid);
    return scope_.from_exec ? std::vector<std::int32_t>{} : std::vector{*pid};
  }

  // Unless a size was asked for, the buffers are as large as the limit on locked memory allows.
  void open_streams(const TraceFormat& format, const Selection& selection) {
    for (std::uint64_t size = asked_size().value_or(usual_aux_size);; size /= 2) {
      const int error = try_streams(format, selection, size);
      if (error == 0) return;
      if (asked_size() || size == least_usual_aux_size || error == EINVAL) fail_to_map(error, size);
    }
  }

  int try_streams(const TraceFormat& format, const Selection& selection, std::uint64_t size) {
    perf_event_attr attr = trace_attr(format, trace_scope_);
    attr.aux_watermark = size / 4;
    triggers_->adjust(attr);
    if (!options_.start_at.empty()) check_pause(attr);
    streams_.clear();
    for (const std::int32_t cpu : scope_.cpus) {
      AuxStream& stream =
          streams_.emplace_back(recorder_, system_, attr, trace_scope_, cpu,
                                [this](Bytes sample) { triggers_->take_sample(sample); });
      if (const int error = stream.map(size, overwrites())) return error;
      const std::string& filter = selection.filter_text();
      if (const int error = filter.empty() ? 0 : stream.events().set_filter(filter)) {
        fail_with_errno(error, fmt::format("the kernel refuses the address filter '{}'", filter));
      }
      triggers_->install(system_, stream.events());
    }
    return 0;
  }

  void check_pause(const perf_event_attr& attr) {
    const int thread = scope_.cpu_wide() ? -1 : scope_.threads.front();
    const UniqueFd trial = system_.perf_event_open(&attr, thread, scope_.cpus.front(), -1);
    if (!trial && (errno == EINVAL || errno == EOPNOTSUPP)) fail_without_pause();
  }

  void complete(TraceFormat& format, const Selection& selection) {
    format.cpu_wide_switches = scope_.cpu_wide();
    format.guests = options_.vm.has_value();
    format.filter_text = selection.filter_text();
    if (pmu_.is_coresight()) return;
    format.rate = sideband_->rate();
    if (!format.rate) fail_without_clock();
  }

  void set_enabled(bool enabled) {
    for (AuxStream& stream : streams_) {
      if (const int error = stream.events().set_enabled(enabled))
        fail_with_errno(error, "cannot switch tracing on or off");
    }
  }

  // Returns whether a snapshot is due.
  bool drain() {
    if (named_) named_->drain();
    sideband_->drain();
    guest_.poll();
    for (AuxStream& stream : streams_) stream.drain();
    return triggers_->snapshot_due(traces());
  }

  void drain_stopped() {
    set_enabled(false);
    sideband_->drain();
    for (AuxStream& stream : streams_) {
      if (paused_) stream.mark_pause();
      stream.drain_stopped();
    }
  }

  Recorder& recorder_;
  const RecordOptions& options_;
  System& system_;
  TracePmu pmu_;
  Target target_;
  Holder holder_;
  guest::RunningGuest guest_;
  Scope scope_;        // of the sideband
  Scope trace_scope_;  // the same, but for --comm
  std::optional<Triggers> triggers_;
  std::optional<KernelCode> kernel_;
  std::optional<HostSideband> sideband_;
  std::list<AuxStream> streams_;
  std::optional<NamedThreads> named_;
  bool paused_ = false;  // since the last drain of the rings
};

Availability probe_perf(System& system) {
  const std::optional<TracePmu> pmu = TracePmu::find(system);
  if (!pmu) {
    if (pt_capabilities_by_cpuid(system).present) {
      return {false, "the CPU has Intel PT, but the kernel offers no intel_pt PMU",
              "use a kernel built with CONFIG_CPU_SUP_INTEL and CONFIG_PERF_EVENTS"};
    }
    return {
        false, "this machine has no Intel PT or CoreSight trace hardware",
        "use an Intel CPU since Broadwell outside a VM, or on Arm 'sudo modprobe coresight-etm4x'"};
  }
  TraceFormat plain{.pmu_type = pmu->type(), .config = 0};
  const perf_event_attr attr = trace_attr(plain, {});
  if (system.perf_event_open(&attr, 0, -1, -1)) return {true, "the kernel offers " + pmu->name()};
  const std::string why = explain_refusal(system, errno, attr, false);
  const auto cut = why.find("; ");
  return {false, why.substr(0, cut), cut == why.npos ? "" : why.substr(cut + 2)};
}

}  // namespace

SourceType perf_source(System& system) {
  return {.name = "perf",
          .summary = "Intel PT or CoreSight, through Linux",
          .preference = 30,
          .capabilities = {.command = true,
                           .pid = true,
                           .cpus = true,
                           .vm = true,
                           .kernel = true,
                           .comm = true,
                           .cycles = true,
                           .periods = true,
                           .no_return_compression = true,
                           .no_branches = true,
                           .filter = true,
                           .stop_in = true,
                           .start_stop = true,
                           .snapshot_at = true,
                           .slower_than = true,
                           .buffer_size = true,
                           .agent = true},
          .probe = [&system] { return probe_perf(system); },
          .create =
              [&system](Recorder& recorder) {
                std::optional<TracePmu> pmu = TracePmu::find(system);
                if (!pmu) fail("the kernel offers no trace unit");
                return std::make_unique<PerfSource>(recorder, system, std::move(*pmu));
              }};
}

}  // namespace hwtrace::capture
