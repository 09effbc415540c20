#pragma once

#include "capture/system.h"
#include "hwtrace/source.h"

namespace hwtrace::capture {

// Intel PT or CoreSight through Linux's perf_event_open().
SourceType perf_source(System& system = host_system());

}  // namespace hwtrace::capture
