#pragma once

#include <stdexcept>

#include "hwtrace/export.h"

namespace hwtrace {

// A job that cannot be done. The message is one line: the cause, then the fix.
// Damage inside a trace is not an Error; it becomes a gap, and decoding goes on.
class HWTRACE_API Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The request itself is wrong, whatever the input holds.
class HWTRACE_API UsageError : public Error {
 public:
  using Error::Error;
};

}  // namespace hwtrace
