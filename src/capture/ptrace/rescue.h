#pragma once

#include <functional>

#include "capture/ptrace/tracee.h"

namespace hwtrace::capture {

class Wards;

// What a source must undo, besides the tracer's own traps, if its recorder dies. These run in the
// guardian, with the thread stopped, and must work from what they find in the target.
struct Rescue {
  // Makes the registers the program's own.
  std::function<void(const Tracee&, Registers&)> recover = [](const Tracee&, Registers&) {};
  // Once for each address space, when all its threads are recovered.
  std::function<void(const Tracee&)> clean_up = [](const Tracee&) {};
  // For what is in no target.
  std::function<void()> clean_up_system = [] {};
};

// Lets all the threads go on as if they had never been traced.
void release_wards(Wards& wards, const Rescue& rescue);

}  // namespace hwtrace::capture
