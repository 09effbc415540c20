#pragma once

#include <sys/types.h>

#include <optional>
#include <vector>

#include "hwtrace/read_options.h"

namespace hwtrace::capture::soft {

// The bytes to overwrite with INT3 so that each instruction that begins in one of the ranges traps,
// and no other is changed. There is no plan unless they are known to be a file's instructions.
// `skips_unmapped`: a range that is not mapped is that of a library that has been closed.
std::optional<std::vector<AddressRange>> plan_covers(pid_t tid,
                                                     const std::vector<AddressRange>& ranges,
                                                     bool skips_unmapped);

}  // namespace hwtrace::capture::soft
