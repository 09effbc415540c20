#pragma once

#include "hwtrace/source.h"

namespace hwtrace::capture {

SourceType soft_source();

}  // namespace hwtrace::capture
