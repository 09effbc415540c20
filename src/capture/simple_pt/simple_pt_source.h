#pragma once

#include "capture/system.h"
#include "hwtrace/source.h"

namespace hwtrace::capture {

// Intel PT on every CPU, through the simple-pt kernel module.
SourceType simple_pt_source(System& system = host_system());

}  // namespace hwtrace::capture
