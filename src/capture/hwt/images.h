#pragma once

#include "capture/hwt/abi.h"
#include "hwtrace/sideband.h"

namespace hwtrace::capture::hwt {

// The code that an MMAP, EXECUTABLE or KERNEL record tells of. A record has only a path and an
// address, so the rest comes from the file; nothing does if that cannot be read.
std::vector<sideband::Mapping> mappings_of(const Record& record);

}  // namespace hwtrace::capture::hwt
