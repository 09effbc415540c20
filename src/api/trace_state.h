#pragma once

#include "flow/scene.h"
#include "hwtrace/trace.h"

namespace hwtrace {

struct Trace::State {
  State(recording::Recording recording, const CodeOptions& code_options)
      : code(code_options), scene(std::move(recording), code) {}

  CodeOptions code;
  flow::Scene scene;
};

inline const flow::Scene& scene_of(const Trace& trace) { return trace.state().scene; }

}  // namespace hwtrace
