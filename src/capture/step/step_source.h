#pragma once

#include "hwtrace/source.h"

namespace hwtrace::capture {

SourceType step_source();

}  // namespace hwtrace::capture
