#include "capture/soft/soft_source.h"

#include "base/fail.h"
#include "capture/ptrace/guardian_link.h"
#include "capture/ptrace/refusals.h"
#include "capture/soft/recovery.h"
#include "capture/soft/soft_runner.h"

namespace hwtrace::capture {
namespace {

class SoftTracer final : public Tracer {
 public:
  explicit SoftTracer(Recorder& recorder)
      : Tracer(recorder, "the program ran translated, which is slower than an untraced run") {}
  SoftTracer(const SoftTracer&) = delete;
  SoftTracer& operator=(const SoftTracer&) = delete;
  ~SoftTracer() override { release_all(); }

 private:
  std::unique_ptr<Runner> make_runner(Thread& thread) override {
    return std::make_unique<soft::SoftRunner>(*this, recorder(), thread, may_coast());
  }

  bool may_coast() const {
    const RecordOptions& options = recorder().options();
    return GuardianLink::current() != nullptr &&
           (!options.filters.empty() || !options.start_at.empty() || !options.stop_at.empty() ||
            !options.stop_in.empty() || !options.comm.empty());
  }

  // A thread should coast again soon after it has left the filter.
  std::chrono::milliseconds translated_review_period() const override {
    return may_coast() ? std::chrono::milliseconds(1) : usual_review_period;
  }

  pt::UnitConfig unit_config() const override {
    pt::UnitConfig config = Tracer::unit_config();
    config.psb_on_request = soft::style_for(recorder().options()).matches_returns;
    return config;
  }

  void share_with(Process& copied, Injector& original) override {
    auto* const shared = static_cast<soft::SoftProcess*>(copied.shared.get());
    if (shared && shared->translations) shared->translations->bequeath(original);
  }

  Rescue rescue() const override {
    const pid_t self = gettid();
    return {.recover = soft::recover_orphan,
            .clean_up = [self](const Tracee& tracee) { soft::remove_shared_memory(tracee, self); },
            .clean_up_system = [self] { soft::remove_unattached_memory(self); }};
  }

  void check_attach(pid_t pid) const override {
    if (std::ranges::any_of(threads_of(pid), has_own_seccomp_filter)) {
      fail(
          "cannot attach to process {}: its seccomp filter could kill it for a system call that "
          "tracing needs; run hwtrace in the same container, or use --source step",
          pid);
    }
  }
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
