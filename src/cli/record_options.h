#pragma once

#include "cli/command.h"
#include "hwtrace/record.h"

namespace hwtrace::cli {

// They store into `options`, which must outlive them.
std::vector<Option> record_options(RecordOptions& options);

}  // namespace hwtrace::cli
