#pragma once

#include "capture/system.h"
#include "hwtrace/source.h"

namespace hwtrace::capture {

// Intel PT or CoreSight through FreeBSD's hwt(4).
SourceType hwt_source(System& system = host_system());

}  // namespace hwtrace::capture
