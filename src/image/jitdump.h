#pragma once

#include <string_view>
#include <vector>

#include "hwtrace/types.h"

namespace hwtrace::image {

// A function that a runtime compiled, or moved, at `time`.
struct JitLoad {
  std::uint64_t time = 0;
  Address start = 0;
  std::string_view name;
  Bytes code;
};

struct Jitdump {
  bool times_are_ticks = false;  // else CLOCK_MONOTONIC
  std::vector<JitLoad> loads;    // in the file's order, up to the first damage
};

// Reads a jit-PID.dump. The result points into `file`.
Jitdump read_jitdump(Bytes file);

}  // namespace hwtrace::image
