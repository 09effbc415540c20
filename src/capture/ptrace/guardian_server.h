#pragma once

#include "capture/ptrace/rescue.h"

namespace hwtrace::capture {

// The guardian's life. It carries out the requests of a GuardianLink until `socket` ends or the
// process of the pidfd `owner` does, and then releases the threads that are still traced.
void serve_as_guardian(int socket, int owner, const Rescue& rescue);

}  // namespace hwtrace::capture
