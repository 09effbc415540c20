#pragma once

#include <memory>
#include <string>

#include "image/code.h"

// The kernel that this machine is running.
namespace hwtrace::image {

// Its /proc/kallsyms if it is this build, else nothing.
std::string live_kallsyms(Bytes build_id);

// Its memory, by address; null if /proc/kcore cannot be read.
std::shared_ptr<const Code> live_kernel_memory();

}  // namespace hwtrace::image
