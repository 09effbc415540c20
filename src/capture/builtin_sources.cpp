#include "hwtrace/source.h"

namespace hwtrace {

std::vector<SourceType> builtin_sources() {
  std::vector<SourceType> sources;
#if defined(__linux__) && defined(__x86_64__)
#endif
  return sources;
}

}  // namespace hwtrace
