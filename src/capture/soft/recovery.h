#pragma once

#include "capture/ptrace/tracee.h"
#include "capture/soft/emitter.h"

namespace hwtrace::capture::soft {

// Turns the registers of a thread that is stopped in the cache into the program's own.
// `state` says where they are, and `site` is the Site that its address comes from, if one does.
void recover_registers(const Mark& state, const Site* site, const Context& context,
                       Registers& registers);

}  // namespace hwtrace::capture::soft
