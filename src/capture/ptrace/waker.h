#pragma once

#include <sys/types.h>

#include <atomic>

namespace hwtrace::capture {

// waitpid() has no timeout, and nothing but a signal handler or a child ends it early. A library
// should install no handler, so this is such a child: it stops at each wake() and several times a
// second. Make and destroy it on the thread that waits.
class Waker {
 public:
  Waker();
  Waker(const Waker&) = delete;
  Waker& operator=(const Waker&) = delete;
  ~Waker();

  // From any thread.
  void wake() const;
  // Whether this report of waitpid() was about the waker.
  bool absorb(pid_t pid, int status);

 private:
  void spawn();

  std::atomic<pid_t> pid_ = -1;
};

}  // namespace hwtrace::capture
