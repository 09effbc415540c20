#pragma once

#include <cstdint>
#include <string>

namespace hwtrace::cli {

// A short history of the thread that crashed. Empty if that cannot be had at once.
std::string crash_history(const std::string& path, std::uint64_t trace_bytes);

}  // namespace hwtrace::cli
