#pragma once

#include "hwtrace/source.h"

namespace hwtrace::capture {

// Whole virtual machines under QEMU's software emulation, through a TCG plugin.
SourceType qemu_source();

}  // namespace hwtrace::capture
