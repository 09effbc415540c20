#pragma once

#include "hwtrace/source.h"

namespace hwtrace {

// Records a known program through a usable source, decodes it, and compares every instruction.
// Returns what was checked; throws with the first difference.
HWTRACE_API std::string run_selftest(const SourceType& source);

}  // namespace hwtrace
