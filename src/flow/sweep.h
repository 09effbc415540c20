#pragma once

#include "flow/pt_decoder.h"

namespace hwtrace::flow {

inline constexpr std::size_t sweep_width = 8;

// Runs counting decoders towards their ends, all on this thread, until only one has work left.
// Each step of a decoder waits for the one before it, and for memory; side by side, they keep the
// CPU busy.
void sweep(std::span<PtDecoder* const> decoders, Memo& memo);

}  // namespace hwtrace::flow
