#pragma once

#include <fmt/core.h>

#include <cerrno>
#include <string_view>
#include <utility>

#include "hwtrace/error.h"

namespace hwtrace {

template <typename... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
[[noreturn]] void fail_usage(fmt::format_string<Args...> format, Args&&... args) {
  throw UsageError(fmt::format(format, std::forward<Args>(args)...));
}

[[noreturn]] void fail_with_errno(int error, std::string_view action);

// Throws "ACTION: <the text of errno>".
template <typename... Args>
[[noreturn]] void fail_errno(fmt::format_string<Args...> action, Args&&... args) {
  const int error = errno;
  fail_with_errno(error, fmt::format(action, std::forward<Args>(args)...));
}

}  // namespace hwtrace
