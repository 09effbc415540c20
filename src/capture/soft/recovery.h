#pragma once

#include "capture/ptrace/tracee.h"
#include "capture/soft/emitter.h"

namespace hwtrace::capture::soft {

// The Site that a thread in this state is at, or 0.
Offset site_of(const Mark& state, const Context& context);

// Turns the registers of a thread that is stopped in the cache into the program's own, and repairs
// what the runtime has changed on its stack. `state` says where they are.
void recover_thread(const Tracee& tracee, const CacheIndex& cache, const Mark& state,
                    const Context& context, Registers& registers);

// Does what the kernel would have for a restartable sequence, had it seen the thread at its own
// address.
void abort_critical_section(const Tracee& tracee, const CacheIndex& cache, Registers& registers);

// All of that for a thread whose recorder is gone, from what the target's memory holds. False if
// its GS segment is the program's own.
bool recover_orphan(const Tracee& tracee, Registers& registers);

}  // namespace hwtrace::capture::soft
