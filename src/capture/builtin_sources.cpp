#include "capture/qemu/qemu_source.h"
#include "capture/soft/soft_source.h"
#include "capture/step/step_source.h"
#include "hwtrace/source.h"

namespace hwtrace {

std::vector<SourceType> builtin_sources() {
  std::vector<SourceType> sources;
#if defined(__linux__) && defined(__x86_64__)
  sources.push_back(capture::soft_source());
  sources.push_back(capture::step_source());
  sources.push_back(capture::qemu_source());
#endif
  return sources;
}

}  // namespace hwtrace
