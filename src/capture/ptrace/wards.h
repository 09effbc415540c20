#pragma once

#include <map>
#include <memory>

#include "capture/ptrace/covers.h"
#include "capture/ptrace/tracee.h"
#include "capture/ptrace/waiter.h"

namespace hwtrace::capture {

// What the guardian knows of a traced thread: enough to undo all that the recorder has done to it.
struct Ward {
  // One for each address space. Null until its parent has told of it.
  std::shared_ptr<Covers> space;
  std::optional<int> stop;  // its status, while it is stopped
  std::uint64_t serial = 0;
  std::optional<Registers> own_registers;
  std::optional<std::uint64_t> own_blocked_signals;
  Address stepped_from = no_address;
  bool in_vfork = false;
  bool exiting = false;
};

class Wards {
 public:
  std::map<pid_t, Ward>& all() { return wards_; }

  // A thread of the one process that the session began with.
  void add_seized(pid_t tid) { wards_[tid].space = first_space_; }
  // Takes note of the next report. A trap at a cover is made to look like a hardware breakpoint's.
  std::optional<Report> next(bool waits);
  // When this returns, no thread of the space runs another instruction before it has stopped.
  void halt(const Covers& space);

 private:
  void note_stop(const Tracee& tracee, int status);
  void note_child(const Tracee& tracee, const Ward& parent);

  std::map<pid_t, Ward> wards_;
  std::shared_ptr<Covers> first_space_ = std::make_shared<Covers>();
  std::uint64_t serial_ = 0;
};

}  // namespace hwtrace::capture
