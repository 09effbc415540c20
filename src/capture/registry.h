#pragma once

#include "hwtrace/source.h"

namespace hwtrace::capture {

// Throws UsageError unless the options fit together, and fills in what they imply.
RecordOptions checked(RecordOptions options);

struct Choice {
  SourceType type;
  std::string reason;  // for the user, if the source was not named
};

// Throws, with the cause and the fix, if the source is not usable or cannot honour an option.
Choice choose_source(const std::vector<SourceType>& sources, const RecordOptions& options);

}  // namespace hwtrace::capture
