#pragma once

#include <string>

#include "hwtrace/session.h"

namespace hwtrace {

// Waits for the session's command, and throws unless it succeeded.
SessionStatus finish_selftest(Session& session);

std::string run_qemu_selftest(const SourceType& source);

}  // namespace hwtrace
