#include "capture/step/step_source.h"

#include "capture/ptrace/refusals.h"
#include "capture/ptrace/tracer.h"

namespace hwtrace::capture {

SourceType step_source() {
  return {.name = "step",
          .summary = "single-steps a Linux x86-64 process; exact, and very slow",
          .capabilities = tracer_capabilities(),
          .probe = probe_ptrace,
          .create = [](Recorder& recorder) {
            return std::make_unique<Tracer>(
                recorder, "single-stepped, thousands of times slower than an untraced run");
          }};
}

}  // namespace hwtrace::capture
