#pragma once

#include "flow/pt_decoder.h"

namespace hwtrace::flow {

// If so, a sweep pays whatever the trace.
inline bool waits_for_memory(const Memo& memo) { return memo.is_vast() || !memo.is_useful(); }
// How many decoders a sweep should have, and may have at most.
std::size_t sweep_width(const Memo& memo);

// Runs counting decoders towards their ends, all on this thread, until only one has work left.
// Each step of a decoder waits for the one before it, and for memory; side by side, they keep the
// CPU busy.
void sweep(std::vector<PtDecoder*> decoders, PtKnowledge& knowledge);

}  // namespace hwtrace::flow
