#include "capture/soft/soft_source.h"

#include "base/fail.h"
#include "capture/ptrace/refusals.h"
#include "capture/soft/soft_runner.h"

namespace hwtrace::capture {
namespace {

class SoftTracer final : public Tracer {
 public:
  explicit SoftTracer(Recorder& recorder)
      : Tracer(recorder, "the program ran translated, which is slower than an untraced run") {
    const RecordOptions& options = recorder.options();
    if (!options.filters.empty() || !options.start_at.empty() || !options.stop_at.empty() ||
        !options.stop_in.empty() || !options.comm.empty()) {
      breakpoints_.emplace();
    }
  }
  SoftTracer(const SoftTracer&) = delete;
  SoftTracer& operator=(const SoftTracer&) = delete;
  ~SoftTracer() override { release_all(); }

 private:
  std::unique_ptr<Runner> make_runner(Thread& thread) override {
    return std::make_unique<soft::SoftRunner>(*this, recorder(), thread,
                                              breakpoints_ ? &*breakpoints_ : nullptr);
  }

  pt::UnitConfig unit_config() const override {
    pt::UnitConfig config = Tracer::unit_config();
    config.psb_on_request = soft::style_for(recorder().options()).matches_returns;
    return config;
  }

  void share_with(Process& copied, Injector& original) override {
    if (auto* translations = static_cast<soft::Translations*>(copied.translations.get())) {
      translations->bequeath(original);
    }
  }

  // The filters of a container bind the recorder too, which needs the same system calls.
  void check_attach(pid_t pid) const override {
    for (const pid_t tid : threads_of(pid)) {
      const std::string mode = status_field(tid, "Seccomp");
      if (mode.empty() || mode == "0") continue;
      if (mode == status_field(getpid(), "Seccomp") &&
          status_field(tid, "Seccomp_filters") == status_field(getpid(), "Seccomp_filters")) {
        continue;
      }
      fail(
          "cannot attach to process {}: its seccomp filter could kill it for a system call that "
          "tracing needs; run hwtrace in the same container, or use --source step",
          pid);
    }
  }

  std::optional<soft::Breakpoints> breakpoints_;
};

Availability probe_soft() {
  if (!__builtin_cpu_supports("sse4.2")) return {false, "the CPU lacks SSE 4.2", ""};
  Availability availability = probe_ptrace();
  if (availability.usable) availability.detail = "binary translation, which needs no hardware";
  return availability;
}

}  // namespace

SourceType soft_source() {
  return {.name = "soft",
          .summary = "translates a Linux x86-64 process as it runs; needs no trace hardware",
          .preference = 10,
          .capabilities = tracer_capabilities(),
          .probe = probe_soft,
          .create = [](Recorder& recorder) { return std::make_unique<SoftTracer>(recorder); }};
}

}  // namespace hwtrace::capture
