#include "api/trace_state.h"

namespace hwtrace {

Trace Trace::open(const std::string& path, const OpenOptions& options) {
  return Trace(std::make_shared<const State>(recording::open(path, options.trace), options.code));
}

std::vector<std::string> Trace::warnings() const { return {}; }

}  // namespace hwtrace
