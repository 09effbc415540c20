#pragma once

#include "hwtrace/source.h"

namespace hwtrace::capture {

// The vCPUs of a Xen guest. Xen's libraries are loaded from `library_folder` if that is given.
SourceType xen_source(const std::string& library_folder = "");

}  // namespace hwtrace::capture
