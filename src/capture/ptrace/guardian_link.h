#pragma once

#include <deque>
#include <map>

#include "base/helper_process.h"
#include "capture/ptrace/guardian_protocol.h"
#include "capture/ptrace/rescue.h"

namespace hwtrace::capture {

// A trap that a tracer has set kills its thread once no tracer is there. So the tracer, as the
// kernel sees it, is a small guardian process that outlives the recorder. While this link exists,
// the Tracees of its thread make their requests through it.
class GuardianLink final : public Waiter {
 public:
  // Forks, so `rescue` sees this process's memory as it is now.
  explicit GuardianLink(const Rescue& rescue);
  GuardianLink(const GuardianLink&) = delete;
  GuardianLink& operator=(const GuardianLink&) = delete;
  // Returns when the guardian has released all threads.
  ~GuardianLink() override;

  // That of the calling thread, or null.
  static GuardianLink* current();
  pid_t pid() const { return process_.pid; }

  // The process is a child of this one, so its end is reported even after a detach.
  void adopt(pid_t child) { child_ = child; }

  std::optional<Report> next(std::chrono::milliseconds timeout) override;
  void wake() const override;
  // Waits for one thread's next status. With `keep` it stays to be reported.
  int next_of(pid_t tid, bool keep);

  // The stop that the thread is in. Throws TraceeGone.
  GuardianMessage& stop_of(pid_t tid);
  // Returns at once. The request is carried out even if this process dies first.
  void tell(GuardianRequest request, Bytes data = {});
  // Returns 0 or errno.
  int ask(GuardianRequest request, Bytes data = {});
  // The descriptor that came with the last answer.
  UniqueFd take_descriptor() { return std::move(descriptor_); }

 private:
  GuardianMessage receive_message();
  Report take(const std::deque<GuardianMessage>::iterator& message);

  HelperProcess process_;
  UniqueFd socket_;
  UniqueFd bell_;
  UniqueFd descriptor_;
  std::deque<GuardianMessage> reports_;
  std::map<pid_t, GuardianMessage> stops_;
  pid_t child_ = 0;
  bool child_detached_ = false;
};

}  // namespace hwtrace::capture
