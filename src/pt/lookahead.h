#pragma once

#include "base/rope.h"

namespace hwtrace::pt {

// Under some errata a packet is wrong in a way that only later ones show. These read ahead from
// the packet at `offset`.

// Whether a TIP.PGE comes before any other packet that tells about the flow.
bool enable_comes_next(const Rope& trace, std::uint64_t offset);

// Whether the first packet to tell if tracing is on says that it was off.
bool tracing_is_off_after(const Rope& trace, std::uint64_t offset);

}  // namespace hwtrace::pt
