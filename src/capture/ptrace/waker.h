#pragma once

#include <atomic>

#include "capture/ptrace/waiter.h"

namespace hwtrace::capture {

// For a tracer with no guardian. waitpid() has no timeout, and nothing but a signal handler or a
// child ends it early. A library should install no handler, so this is such a child: it stops at
// each wake() and 40 times a second.
class Waker final : public Waiter {
 public:
  Waker();
  Waker(const Waker&) = delete;
  Waker& operator=(const Waker&) = delete;
  ~Waker() override;

  std::optional<Report> next(std::chrono::milliseconds timeout) override;
  void wake() const override;

 private:
  void spawn();

  std::atomic<pid_t> pid_ = -1;
};

}  // namespace hwtrace::capture
