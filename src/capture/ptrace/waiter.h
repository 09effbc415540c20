#pragma once

#include <sys/types.h>

#include <chrono>
#include <optional>

namespace hwtrace::capture {

// What waitpid() says of a traced thread.
struct Report {
  pid_t tid = 0;
  int status = 0;
};

// Where a tracer waits for its threads. Make, use and destroy it on the tracer's thread.
class Waiter {
 public:
  virtual ~Waiter() = default;

  // None after about `timeout`, or after wake().
  virtual std::optional<Report> next(std::chrono::milliseconds timeout) = 0;
  // From any thread.
  virtual void wake() const = 0;
};

}  // namespace hwtrace::capture
