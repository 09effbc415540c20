#pragma once

#include "hwtrace/source.h"

namespace hwtrace {

// Records a known program through a usable source, decodes it, and compares every instruction.
// Returns what was checked; throws with the first difference.
HWTRACE_API std::string run_selftest(const SourceType& source);

// Not a source, but probed and tested like one: whether `record --vm` can work, and in which of
// KVM's trace modes.
HWTRACE_API SourceType kvm_check();

}  // namespace hwtrace
