#pragma once

#include <sys/types.h>

#include <optional>

#include "hwtrace/read_options.h"

namespace hwtrace::capture::soft {

// What a process's program and dynamic linker say of how it will behave.
struct Loader {
  // The empty function that is called for debuggers before and after libraries come or go.
  std::optional<Address> hook;
  std::optional<AddressRange> code;  // unless it is part of a static program
  bool checks_for_leaks = false;     // LeakSanitizer will debug the process at its exit

  bool runs_at(Address pc) const { return code && code->contains(pc); }
};

Loader find_loader(pid_t tid);

}  // namespace hwtrace::capture::soft
