#pragma once

#include "capture/pt_hardware.h"

namespace hwtrace::capture::hwt {

// The kernel's driver for one kind of trace unit, set up for a session.
struct Backend {
  std::string name;
  std::vector<std::uint8_t> config;
  TraceFormat format;
  bool one_buffer = false;  // all threads and CPUs write to the first one's
};

// "pt" or "coresight"; empty if the machine has neither.
std::string backend_name(System& system);

// Throws for what the unit lacks: given that, the kernel would panic rather than refuse.
Backend configure_backend(System& system, const RecordOptions& options, const pt::Gate& gate);

}  // namespace hwtrace::capture::hwt
